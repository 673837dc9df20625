"""Frames with scattered pilots, and without any."""

import numpy as np
import pytest
from helpers import frames, measure

import testbed
from testbed.experiments.counting.transceiving import outcomes_of
from testbed.models.transceiver.chain import Transceiver, exact_transceiver
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import receive
from testbed.radio.waveform.tracking import blind_phases

SCATTERED, NONE = (testbed.FrameFormat(pilots=pilots) for pilots in ("scattered", "none"))
EXACT, CONFIG = exact_transceiver(testbed.qam(4)), testbed.load_config()


@pytest.mark.parametrize("fft_size", [64, 256])
def test_scattered_pilots_are_as_many_as_the_combs_and_visit_every_subcarrier(fft_size):
    comb, scattered = (
        numerology(testbed.FrameFormat(fft_size=fft_size, pilots=each)) for each in ("comb", "scattered")
    )
    assert (scattered.is_pilot.sum(axis=1) == comb.is_pilot.sum(axis=1)).all()
    assert (scattered.is_pilot[:13].sum(axis=0) == 1).all()


@pytest.mark.parametrize("preset", ["awgn", "office", "mobile"])
@pytest.mark.parametrize("frame", [SCATTERED, NONE], ids=["scattered", "none"])
def test_own_bytes_arrive(frame, preset, rng):
    request = frames(frame=frame, data=(data := rng.bytes(2000)), seed=1)
    assert EXACT.decode(receive(measure(request, preset).samples, request), request, CONFIG.autoencoder).data == data


def test_frames_without_pilots_carry_8_percent_more():
    comb, none = (testbed.run("check", {"sim.preset": "awgn", "frame.pilots": each}) for each in ("comb", "none"))
    assert none["goodput_bps"] / comb["goodput_bps"] == pytest.approx(1.08, abs=0.004)
    assert none["ok"]
    assert payload_of(frames(frame=NONE, count=3)).information.shape == (1, 13, 648)


def _with_priors(grid, priors):
    return EXACT.receiver(grid, priors)


@pytest.mark.parametrize("receiver", [EXACT.receiver, _with_priors], ids=["likelihoods", "llrs"])
def test_a_lost_frame_costs_only_the_codewords_that_run_through_it(receiver):
    request = frames(frame=NONE, count=9)
    samples = measure(request, snr_db=8.5).samples.copy()
    whole = receive(samples, request)
    start = int(whole.timing.starts[4])
    samples[:, start : start + 480] = 0
    (outcome,) = outcomes_of(receive(samples, request), request, [Transceiver(EXACT.modulator, receiver)], CONFIG)
    # The frame's points are 4 * 1404 to 5 * 1404, and a codeword has 324.
    assert outcome.lost_frames == 1
    assert np.flatnonzero(outcome.wrong_bits).tolist() == [17, 18, 19, 20, 21]


def test_the_constellation_alone_shows_a_wandering_phase(rng):
    phases = rng.normal(0, 0.12, (8, 27)).cumsum(axis=1)
    symbols = testbed.qam(4)[rng.integers(16, size=(8, 27, 52))] * np.exp(1j * phases[..., None])
    symbols += rng.normal(0, 0.1, (*symbols.shape, 2)) @ [1, 1j]
    found = blind_phases(symbols, np.full(symbols.shape, 0.02), testbed.qam(4))
    assert np.std(found - phases) < 0.03


@pytest.mark.parametrize(
    ("command", "settings", "remedy"),
    [("uplink", {}, 'frame.pilots = "comb"'), ("train", {"training.decoder_iterations": 2}, "decoder_iterations = 0")],
)
def test_what_needs_pilots_says_so(command, settings, remedy):
    with pytest.raises(testbed.ConfigError, match=remedy):
        testbed.run(command, settings | {"frame.pilots": "none"})


@pytest.mark.parametrize("pilots", ["scattered", "none"])
def test_check_names_doppler_and_takes_no_phase_noise_for_it(pilots, no_report):
    steady, moving = (
        testbed.run("check", {"sim.preset": each, "frame.pilots": pilots}) for each in ("office", "mobile")
    )
    assert steady["doppler_hz"] is None
    assert moving["doppler_hz"] == pytest.approx(200, rel=0.35)
