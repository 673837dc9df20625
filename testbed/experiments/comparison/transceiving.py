"""How a setup's request is built and its capture decoded. Sweeps and counts know nothing of either."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from testbed.captures.capture import Capture
from testbed.captures.request import CodedFrames, Request
from testbed.captures.schema import Array
from testbed.config.schema import Config
from testbed.experiments.comparison.error_counting import Outcome
from testbed.models.decoding.frames import Decoded, Transceiver, decode_frames, decode_own_waveform
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.levels import Levels, levels_of
from testbed.radio.waveform.payload import block_layout, payload_of
from testbed.radio.waveform.receiver import Reception, receive


def qam_frames(config: Config, count: int, seed: int = 0, gain_backoff_db: float = 0.0) -> CodedFrames:
    """The plain frames with which a link is measured."""
    return CodedFrames(
        constellation=qam(config.autoencoder.bits_per_symbol),
        count=count,
        seed=seed,
        frame=config.frame,
        code=config.code,
        gain_backoff_db=gain_backoff_db,
    )


def signal_of(transceiver: Transceiver) -> Hashable:
    """Setups that agree in this send the same, and share their captures."""
    return transceiver.constellation.tobytes(), id(transceiver.waveform)


def outcomes_of(
    reception: Reception | None, request: CodedFrames, receivers: Sequence[Transceiver], config: Config
) -> list[Outcome]:
    layout = block_layout(request.code, request.bits_per_symbol)
    return _counted(request, [decode_frames(reception, layout, each, config.autoencoder) for each in receivers])


def _counted(request: CodedFrames, decoded: list[Decoded]) -> list[Outcome]:
    sent = payload_of(request).information
    return [Outcome.of(sent, each.indices, each.bits) for each in decoded]


@dataclass(frozen=True)
class Transmission:
    """One setup's version of some plain frames."""

    request: Request
    _coded: CodedFrames
    _factor: float

    @classmethod
    def of(cls, sender: Transceiver, plain: CodedFrames) -> "Transmission":
        coded = plain.model_copy(update={"constellation": sender.constellation})
        request, factor = sender.waveform.request(coded) if sender.waveform else (coded, 1.0)
        return cls(request, coded, factor)

    def decode(
        self, capture: Capture, samples: Array, receivers: Sequence[Transceiver], config: Config
    ) -> tuple[list[Outcome], Levels | None]:
        """Each receiver's outcome on `samples`, which may hold added noise, and the levels of the capture itself."""
        coded, reception = self._coded, receive(samples, self._coded)
        levels = levels_of(replace(capture, request=coded), reception) if reception else None
        if not receivers[0].waveform:
            return outcomes_of(reception, coded, receivers, config), levels
        decoded = [decode_own_waveform(samples, coded, self._factor, each, config.autoencoder) for each in receivers]
        return _counted(coded, decoded), levels
