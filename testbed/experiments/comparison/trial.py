"""One turn of a comparison: the capture of each signal, and what the setups that send it make of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from testbed.captures.capture import Capture
from testbed.experiments.bench import Bench, with_noise
from testbed.experiments.comparison.link_levels import LinkLevels, gain_backoff_for
from testbed.experiments.comparison.signals import by_signal
from testbed.experiments.counting.transceiving import outcomes_of
from testbed.experiments.counting.turns import Counted, Turn
from testbed.experiments.frames import frames_request
from testbed.experiments.truth import teller
from testbed.models.names import TRUE_CHANNEL
from testbed.models.transceiver.chain import Transceiver
from testbed.radio.waveform.levels import Levels, levels_of, levels_without_frames
from testbed.radio.waveform.receiver import receive


class Comparison:
    """Setups that send the same signal share a capture. All share payloads and added noise, which pairs them."""

    def __init__(
        self,
        bench: Bench,
        transceivers: Mapping[str, Transceiver],
        link: LinkLevels,
        occasion: str,
        frames: int,
        own: Mapping[str, Levels],
    ) -> None:
        """`own` holds the levels of setups that have their own drive."""
        self._bench, self._transceivers, self._link, self._frames, self._own = bench, transceivers, link, frames, own
        self._by_gain = bench.config.compare.sweep == "gain"
        self._backoff_for = cache(partial(gain_backoff_for, bench, occasion, link))
        self._first_sender = {name: names[0] for names in by_signal(transceivers, transceivers) for name in names}
        self._tell = teller(bench.config) if TRUE_CHANNEL in transceivers else None

    def turns(self, snr_db: float, number: int, names: Sequence[str]) -> list[Turn]:
        backoff_db = self._backoff_for(snr_db) if self._by_gain else 0.0
        groups = by_signal(self._transceivers, names)[:: -1 if number % 2 else 1]
        return [Turn(snr_db, number, group, backoff_db) for group in groups]

    def needs_this_process(self, number: int) -> bool:
        return self._bench.keeps(number) or not self._bench.config.simulates_here

    def captures(self, turns: Sequence[Turn]) -> Iterator[Capture]:
        bench = self._bench
        return bench.measure_each(
            (
                bench.frames(
                    self._transceivers[turn.names[0]].modulator,
                    self._frames,
                    bench.seed(*_key(turn)),
                    gain_backoff_db=turn.gain_backoff_db,
                ),
                self._name_of(turn) if bench.keeps(turn.number) else None,
            )
            for turn in turns
        )

    def _name_of(self, turn: Turn) -> str:
        return f"evaluation/{turn.snr_db:.3f}dB-{turn.number:05d}-{self._first_sender[turn.names[0]]}"

    def count(self, turn: Turn, capture: Capture) -> dict[str, Counted]:
        request, link, own = frames_request(capture), self._link.levels, self._own.get(turn.names[0])
        added = 0.0 if self._by_gain else (own or link).noise_to_reach(turn.snr_db)
        reception = receive(with_noise(capture.samples, added, self._bench.seed("added noise", *_key(turn))), request)
        # A margin is a ratio of noise powers, so there the signal's level must not vary by measurement.
        levels = own or (levels_of(capture, reception) if reception else levels_without_frames(capture, link))
        gains = {"gain_backoff_db": turn.gain_backoff_db, "tx_gain_db": capture.settings.transmitters[0]["gain_db"][0]}
        plain = [name for name in turn.names if name != TRUE_CHANNEL]
        receivers, config = [self._transceivers[name] for name in plain], self._bench.config
        outcomes = dict(zip(plain, outcomes_of(reception, request, receivers, config), strict=True))
        if self._tell and TRUE_CHANNEL in turn.names:
            told = reception and self._tell(reception, capture)
            (outcomes[TRUE_CHANNEL],) = outcomes_of(told, request, [self._transceivers[TRUE_CHANNEL]], config)
        return {
            name: Counted(each, replace(levels, noise=levels.noise + added), gains) for name, each in outcomes.items()
        }


def _key(turn: Turn) -> tuple[str, str, int]:
    return "evaluation", f"{turn.snr_db:.3f}", turn.number
