"""The block error rate that a channel model predicts, beside the one measured on the same frames."""

from dataclasses import replace
from typing import Any

from testbed.captures.capture import Capture, to_integers
from testbed.experiments.bench import Bench, with_noise
from testbed.experiments.counting.error_counting import Tally
from testbed.experiments.counting.transceiving import outcomes_of
from testbed.experiments.frames import frames_request
from testbed.models.channels.fitting import ChannelModel
from testbed.models.channels.generated import generated_samples
from testbed.models.transceiver.chain import exact_transceiver
from testbed.radio.waveform.levels import Levels, levels_of, pooled
from testbed.radio.waveform.receiver import receive
from testbed.radio.waveform.signals import mean_power

# A few captures can only tell rates apart where errors are plentiful.
_INFORMATIVE_RATE = 0.3
_STEP_DB = 0.5
_GENERATED_RMS = 0.05


def _block_errors(bench: Bench, captures: list[Capture], link: Levels | None, snr_db: float) -> dict[str, Any]:
    added, tally = link.noise_to_reach(snr_db) if link else 0.0, Tally()
    for index, capture in enumerate(captures):
        request = frames_request(capture)
        reception = receive(with_noise(capture.samples, added, bench.seed("prediction", index)), request)
        tally.count(outcomes_of(reception, request, [exact_transceiver(request.constellation)], bench.config)[0])
    reached_db = min(snr_db, link.snr_db) if link else snr_db
    return {"snr_db": reached_db, "block_error_rate": tally.blocks.rate, "interval": tally.blocks.interval()}


def _link(captures: list[Capture]) -> Levels | None:
    levels = [levels_of(each, found) for each in captures if (found := receive(each.samples, frames_request(each)))]
    return pooled(levels) if levels else None


def measured_errors(bench: Bench, captures: list[Capture]) -> dict[str, Any]:
    """At the first SNR, from the training SNR upwards, at which most blocks decode."""
    # A channel model is that of the first antenna.
    captures = [replace(capture, integers=capture.integers[:1]) for capture in captures]
    link = _link(captures)
    for snr_db in (bench.config.training_snr_db + step * _STEP_DB for step in range(40)):
        errors = _block_errors(bench, captures, link, snr_db)
        if errors["block_error_rate"] < _INFORMATIVE_RATE or errors["snr_db"] < snr_db:
            break
    return errors


def predicted_errors(bench: Bench, model: ChannelModel, captures: list[Capture], snr_db: float) -> dict[str, Any]:
    generated = []
    for capture in captures:
        samples = generated_samples(model, request := frames_request(capture))
        # The model's noise holds the real converter's rounding already, so this one is as fine as can be.
        scale = _GENERATED_RMS / (mean_power(samples) + 1e-30) ** 0.5
        settings = capture.settings.model_copy(update={"converter_bits": 16})
        generated.append(Capture(to_integers(samples * scale, 16), request, settings))
    return _block_errors(bench, generated, _link(generated), snr_db)
