import numpy as np
import pytest
from helpers import db, frames, measure, noise, power

import testbed
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import receive
from testbed.radio.waveform.sounding import receive_sounding


def receive_over(request, *arguments, **sim):
    reception = receive(measure(request, *arguments, **sim).samples, request)
    return reception, reception.symbols - payload_of(request).symbols[reception.indices]


@pytest.mark.parametrize("snr_db", [2.0, 7.0, 20.0, 45.0])
def test_on_awgn_the_receiver_is_within_a_fifth_of_a_db_of_perfect(snr_db):
    reception, errors = receive_over(frames(count=100), snr_db=snr_db)
    assert sorted(reception.indices) == list(range(100))
    assert reception.levels.snr_db == pytest.approx(snr_db, abs=0.15)
    assert -0.05 < db(power(errors)) + snr_db < 0.2


@pytest.mark.parametrize("preset", ["pluto-pair", "office", "random-taps", "epa"])
def test_reported_noise_levels_are_those_of_the_errors(preset):
    reception, errors = receive_over(frames(), preset, snr_db=10.0)
    assert reception.indices.size == 50
    assert np.mean(np.abs(errors) ** 2 / reception.noise) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("offset_hz", [-160e3, -62.5e3, 31.25e3, 160e3])
def test_all_frames_are_found_at_5_db_at_any_offset(offset_hz):
    reception, _ = receive_over(frames(count=250), snr_db=5.0, carrier_offset_hz=offset_hz, fractional_delay=True)
    assert reception.indices.size == 250
    assert reception.timing.offset * 2e6 == pytest.approx(offset_hz, abs=100)


@pytest.mark.parametrize("ppm", [-250.0, 50.0])
def test_clock_drift_is_followed_through_a_long_capture(ppm):
    reception, errors = receive_over(
        frames(count=600), settings={"radio.center_frequency_hz": 4e8}, clock_offset_ppm=ppm
    )
    assert reception.indices.size == 600
    assert (1 / reception.timing.stretch - 1) * 1e6 == pytest.approx(ppm, abs=0.1)
    assert db(power(errors)) < -29


@pytest.mark.parametrize("taps", [[1.0, *[0.0] * 12, 0.5], [0.5, *[0.0] * 12, 1.0]])
def test_echoes_that_fill_the_prefix_cause_no_interference(taps):
    _, errors = receive_over(frames(), taps=taps, snr_db=40.0)
    # Noise alone, raised by the equaliser, leaves -37.8 dB. One sample of overlap would leave -22 dB.
    assert db(power(errors)) < -35


@pytest.mark.parametrize(("fft_size", "prefix", "symbols"), [(64, 8, 7), (64, 32, 100), (128, 20, 14), (1024, 128, 4)])
def test_other_frame_formats_work(fft_size, prefix, symbols):
    request = frames(count=12, frame=testbed.FrameFormat(fft_size=fft_size, prefix=prefix, payload_symbols=symbols))
    reception, errors = receive_over(request, snr_db=15.0, clock_offset_ppm=50.0, fractional_delay=True)
    assert reception.indices.size == 12
    assert db(power(errors)) < -14.3


@pytest.mark.parametrize("other", [frames(seed=1), frames(6), frames(gain_backoff_db=1.0), frames(exploration_std=0.1)])
def test_frames_of_another_request_are_never_taken(other):
    assert receive(measure(other).samples, frames()) is None


def test_absent_and_foreign_frames_are_lost_and_the_rest_count_once(rng):
    request = frames(count=20)
    sent = waveform_of(request).reshape(20, -1).copy()
    sent[3], sent[8], sent[12] = 0, waveform_of(frames(count=20, seed=1)).reshape(20, -1)[8], sent[11]
    samples = np.tile(sent.ravel(), 3)[None, 1234:] + 0.01 * noise(rng, 1, 3 * sent.size - 1234)
    assert sorted(receive(samples.astype(np.complex64), request).indices) == sorted(set(range(20)) - {3, 8, 12})


def test_noise_and_silence_give_no_frames(rng):
    assert receive(noise(rng, 1, 150000), frames()) is None
    assert receive(np.zeros((1, 150000), np.complex64), frames()) is None


def test_snr_leaves_out_distortion():
    reception, _ = receive_over(frames(), amplifier_saturation_db=3.0, snr_db=30.0)
    assert reception.levels.snr_db > 28.5
    assert -22 < db(reception.levels.distortion / reception.levels.signal) < -15


def test_aligned_samples_repeat_between_measurements_of_free_running_radios():
    gains = []
    for seed in range(3):
        request = frames(count=10, seed=seed)
        samples = measure(request, "pluto-pair").samples
        reception = receive(samples, request)
        sent, received = (
            waveform_of(request).reshape(10, -1)[reception.indices],
            reception.aligned_samples(),
        )
        gains.append(np.vdot(sent, received) / np.vdot(sent, sent))
        assert db(power(received - gains[-1] * sent) / power(received)) < -19
    assert np.std(gains) < 0.02 * abs(gains[0])


ARRAY = {"radio.tx.channels": range(4), "radio.rx.channels": range(8)}


@pytest.mark.parametrize("snr_db", [-5.0, 10.0])
def test_a_soundings_reference_states_its_own_error(snr_db):
    request = testbed.Sounding()
    clean, noisy = (
        receive_sounding(measure(request, "epa", ARRAY, snr_db=snr).samples, request) for snr in (60.0, snr_db)
    )
    # The two differ by a common gain, phase and delay, which no receiver can know.
    ramps = np.exp(2j * np.pi * np.linspace(-2, 2, 801)[:, None] * np.fft.fftfreq(64))
    products = (clean.reference.conj() * noisy.reference).sum(axis=(0, 1))
    truth = clean.reference * ramps[np.abs(ramps.conj() @ products).argmax()]
    truth *= np.vdot(truth, noisy.reference) / np.vdot(truth, truth)
    assert db(power(noisy.reference - truth) / power(truth)) == pytest.approx(db(noisy.reference_error), abs=0.7)
    assert db(noisy.reference_error) == pytest.approx(-snr_db - db(400), abs=1.2)
