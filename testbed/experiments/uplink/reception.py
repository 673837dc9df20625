"""One capture through the converters and each of the receivers."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.request import UplinkFrame
from testbed.config.schema import Config
from testbed.experiments.bench import with_noise
from testbed.experiments.counting.error_counting import Outcome
from testbed.models.names import TRUE_CHANNEL
from testbed.models.onebit.settings import Context
from testbed.models.uplink.channel import ChannelState, estimate
from testbed.models.uplink.grid import UplinkGrid, grid_of
from testbed.models.uplink.observation import Observation
from testbed.models.uplink.receivers import Format, parts_of
from testbed.radio.waveform.levels import Levels
from testbed.radio.waveform.quantiser import Quantiser
from testbed.radio.waveform.uplink_reception import reference_of, sent_in, synchronise


def request_in(capture: Capture) -> UplinkFrame:
    assert isinstance(capture.request, UplinkFrame)
    return capture.request


def levels_in(capture: Capture) -> Levels | None:
    reference = reference_of(capture, sent_in(request_in(capture))[1])
    return reference.levels if reference else None


def outcomes_of(
    capture: Capture, names: Iterable[str], added_noise: float, seed: int, config: Config
) -> tuple[dict[str, Outcome], Levels | None]:
    """Each receiver's errors, and the capture's own levels. What was sent reaches no receiver but `true-channel`."""
    request, bits = request_in(capture), config.uplink.bits
    form, (information, sent) = Format.of(request, config.autoencoder), sent_in(request)
    reference, known = reference_of(capture, sent), sent * ~form.plan.is_data
    samples = with_noise(capture.samples, added_noise, seed)
    quantiser = None if bits == "full" else Quantiser.with_gain_control(bits, samples)
    output = quantiser(samples) if quantiser else samples

    @cache
    def observed() -> Observation | None:
        timing = synchronise(output, request, known)
        return Observation.of(output, quantiser, timing, form.plan, known) if timing else None

    @cache
    def estimated(method: str) -> UplinkGrid | None:
        context = Context(networks=config.onebit.networks, device=config.training.device, seed=seed)
        return grid_of(seen, estimate(seen, method, context)) if (seen := observed()) else None

    def told() -> UplinkGrid | None:
        if reference is None:
            return None
        seen = Observation.of(output, quantiser, reference.timing, form.plan, known)
        return grid_of(seen, ChannelState(reference.channel, reference.unexplained + added_noise))

    outcomes, words = {}, information.reshape(1, -1, information.shape[2])
    for name in names:
        decode, method = parts_of(name)
        grid = told() if name == TRUE_CHANNEL else estimated(method)
        decoded = words[:0] if grid is None else decode(grid, form)[None, :, : words.shape[2]]
        outcomes[name] = Outcome.of(words, np.arange(len(decoded)), decoded)
    return outcomes, reference.levels if reference else None
