"""Each impairment, switched on alone, against its theory."""

import numpy as np
import pytest
from helpers import db, frames, measure, power
from scipy import integrate, special, stats

import testbed
from testbed.radio.simulator.multipath import Multipath
from testbed.radio.simulator.settings import SimSettings

LEVEL = 10 ** (-12 / 20)
N = 2**15


def tones(*cycles, amplitude=LEVEL):
    return testbed.RawWaveform(samples=sum(amplitude * np.exp(2j * np.pi * k * np.arange(N) / N) for k in cycles))


def heard(request, **sim):
    return measure(request, **{"snr_db": 100.0} | sim).samples[0]


def spectrum(request, **sim):
    return np.fft.fft(heard(request, **sim)[:N], norm="forward")


def test_noise_is_white_gaussian_at_the_stated_snr_per_subcarrier():
    lines = spectrum(tones(1000), snr_db=10.0)
    floor = np.delete(lines, 1000)
    assert db(abs(lines[1000]) ** 2 * 64 / 52 / (power(floor) * N)) == pytest.approx(10, abs=0.1)
    assert stats.kstest(np.abs(floor) ** 2 / power(floor), "expon").pvalue > 0.01


def test_gain_backoff_lowers_the_signal_alone():
    full, lowered = (spectrum(tones(1000).model_copy(update={"gain_backoff_db": x}), snr_db=20.0) for x in (0.0, 6.0))
    assert db(abs(lowered[1000] / full[1000]) ** 2) == pytest.approx(-6, abs=0.02)
    assert db(power(lowered[2000:]) / power(full[2000:])) == pytest.approx(0, abs=0.01)


def test_each_mixer_adds_its_image_and_its_dc():
    # The carrier offset separates the transmitter's lines from the receiver's.
    lines = spectrum(tones(1000), iq_image_db=-35.0, dc_db=-25.0, carrier_offset_hz=2e6 * 100 / N)
    levels = db(np.abs(lines[[-900, -1100, 100, 0]] / lines[1100]) ** 2)
    assert levels == pytest.approx([-35, -35, -25, -25], abs=0.05)


@pytest.mark.parametrize("drive_db", [-10, 0, 8, 11])
@pytest.mark.parametrize("smoothness", [1.0, 2.0])
def test_the_amplifier_follows_rapps_curve(drive_db, smoothness):
    request = tones(1000, amplitude=LEVEL * 10 ** (drive_db / 20))
    gain = (
        spectrum(request, amplifier_saturation_db=8.0, amplifier_smoothness=smoothness)[1000] / spectrum(request)[1000]
    )
    assert gain == pytest.approx((1 + 10 ** (smoothness * (drive_db - 8) / 10)) ** (-0.5 / smoothness), abs=1e-3)


def test_compression_of_ofdm_matches_bussgangs_integral():
    clean, compressed = (heard(frames(seed=1), **sim) for sim in ({}, {"amplifier_saturation_db": 3.0}))
    expected = integrate.quad(lambda u: u * np.exp(-u) * (1 + (u / 10**0.3) ** 2) ** -0.25, 0, 50)[0]
    assert np.vdot(clean, compressed).real / np.vdot(clean, clean).real == pytest.approx(expected, abs=0.01)


def test_regrowth_beyond_the_band_is_filtered_and_does_not_alias():
    lines = np.abs(spectrum(tones(9000, 13000), amplifier_saturation_db=6.0))
    assert db((lines[5000] / lines[9000]) ** 2) > -30
    assert db((lines[17000 - N] / lines[9000]) ** 2) < -70


def test_with_memory_compression_depends_on_frequency():
    def compression(cycles):
        memory = {"amplifier_memory": [1.0, 0.5]}
        return abs(
            spectrum(tones(cycles), amplifier_saturation_db=2.0, **memory)[cycles]
            / spectrum(tones(cycles), **memory)[cycles]
        )

    drives = [(compression(cycles) ** -4 - 1) ** 0.5 for cycles in (0, N // 4)]
    assert drives[0] / drives[1] == pytest.approx(1.5**2 / 1.25, rel=0.01)


def test_one_clock_moves_carrier_and_sampling_together():
    samples = heard(tones(N // 4), clock_offset_ppm=50.0).astype(complex)
    cycles = np.polyfit(np.arange(samples.size), np.unwrap(np.angle(samples)), 1)[0] / (2 * np.pi)
    assert cycles * 2e6 == pytest.approx(5e5 + 50e-6 * (2.4e9 + 5e5), abs=0.1)


def test_an_offset_pushes_signal_out_of_the_band():
    assert power(heard(tones(N // 4), carrier_offset_hz=6e5)) < 1e-4 * power(heard(tones(N // 4)))


def test_phase_noise_has_the_stated_linewidth():
    samples = heard(tones(0), phase_noise_hz=5e3)
    for lag in (10, 50):
        assert abs(np.vdot(samples[:-lag], samples[lag:]) / np.vdot(samples, samples)) == pytest.approx(
            np.exp(-np.pi * 5e3 * lag / 2e6), abs=0.03
        )


@pytest.mark.parametrize("fractional", [False, True])
def test_the_delay_is_unknown_and_whole_unless_asked(fractional):
    lines = [
        spectrum(tones(1, N // 4).model_copy(update={"seed": seed}), fractional_delay=fractional) for seed in range(30)
    ]
    assert stats.kstest([np.angle(each[1]) / (2 * np.pi) % 1 for each in lines], "uniform").pvalue > 0.01
    assert (abs(np.mean([np.exp(4j * np.angle(each[N // 4])) for each in lines])) < 0.5) == fractional


def test_the_converter_rounds_and_clips():
    exact, rounded = (heard(frames(count=5), converter_bits=bits, level_dbfs=-14.0, snr_db=30.0) for bits in (16, 8))
    assert power(rounded - exact) == pytest.approx(2 * (2.0**-7) ** 2 / 12, rel=0.03)
    integers = measure(
        frames(count=1), settings={"radio.max_clipped_share": 1}, converter_bits=12, level_dbfs=10.0
    ).integers
    assert (integers.min(), integers.max()) == (-2048, 2047)


def test_fixed_taps_have_their_frequency_response():
    cycles, taps = [0, 3000, -9000], [1, 0.35 - 0.2j, 0.2j, -0.08]
    lines = spectrum(tones(*cycles), taps=testbed.load_config().sim.taps)[cycles]
    expected = np.abs(np.fft.fft(taps, N)[cycles])
    assert np.abs(lines / lines[0]) == pytest.approx(expected / expected[0], rel=1e-3)


def impulse_responses(rate, draws, shape=(8, 4), **sim):
    multipath = Multipath(SimSettings(preset="awgn", redraw="capture", **sim), rate, shape, seed=0)
    impulse = np.zeros((shape[1], 2 * multipath.length - 1), np.complex64)
    impulse[0, multipath.length - 1] = 1
    return np.stack([multipath.apply(impulse, [], np.random.default_rng(seed)) for seed in range(draws)])


@pytest.mark.parametrize(("profile", "spread_ns"), [("epa", 43), ("eva", 357), ("etu", 991)])
def test_profiles_have_the_standards_delay_spread(profile, spread_ns):
    # At 100 MS/s every path falls on a sample.
    taps = impulse_responses(100e6, 400, channel=profile)
    powers = np.mean(np.abs(taps) ** 2, axis=(0, 1))
    assert powers.sum() == pytest.approx(1, abs=0.04)
    assert np.sqrt(np.cov(10 * np.arange(powers.size), aweights=powers, ddof=0)) == pytest.approx(spread_ns, rel=0.04)
    assert abs(np.vdot(taps[:, 0], taps[:, 1])) < 0.1 * np.vdot(taps[:, 0], taps[:, 0]).real


def test_fading_taps_are_rayleigh_or_rician():
    rayleigh = impulse_responses(2e6, 300, tap_powers_db=[0.0])
    assert stats.kstest(np.abs(rayleigh.ravel()) ** 2, "expon").pvalue > 0.01
    rician = impulse_responses(2e6, 300, tap_powers_db=[0.0], rician_k_db=6.0)
    assert db(power(rician.mean(axis=0)) / rician.var(axis=0).mean()) == pytest.approx(6, abs=0.3)


def test_doppler_gives_the_bessel_autocorrelation(rng):
    sim = SimSettings(preset="awgn", tap_powers_db=[0.0], doppler_hz=500.0)
    gains = Multipath(sim, 2e6, (200, 1), seed=0).apply(np.ones((1, 20000), np.complex64), [], rng)
    for lag in (500, 1530, 2400):
        measured = np.mean(gains[:, lag:] * gains[:, :-lag].conj()) / power(gains)
        assert measured == pytest.approx(special.j0(2 * np.pi * 500 * lag / 2e6), abs=0.06)


def test_random_taps_are_redrawn_each_frame_length():
    samples = heard(tones(0), preset="random-taps")
    jumps = np.flatnonzero(np.abs(np.diff(samples)) > 1e-3)
    assert jumps.size >= 10
    assert set(np.diff(jumps)) == {2800}


def test_a_measured_response_is_played_back(data):
    path = data / "mimo_channels/kuleuven_ula64.npz"
    taps = impulse_responses(64 * 180e3, 1, (64, 1), response_file=str(path))[0]
    frequencies = (np.arange(20, 80) - 49.5) / 64
    played = np.abs(taps @ np.exp(-2j * np.pi * np.outer(np.arange(taps.shape[1]), frequencies)))
    measured = np.abs(np.load(path)["H"][0, :, 20:80])
    assert db(power(played * measured.mean() / played.mean() - measured) / power(measured)) < -27


def test_a_capture_depends_on_settings_seed_and_request_alone():
    with testbed.open_station() as station:
        first, other, again = (station.measure(frames(count=2, seed=seed)).integers for seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(first, measure(frames(count=2, seed=1), "office", {"seed": 1}).integers)
