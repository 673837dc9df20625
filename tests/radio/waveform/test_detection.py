import csv

import numpy as np
import pytest
from helpers import frames, noise
from scipy.io import loadmat

import testbed
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.numerology import numerology


def noise_std(snr_db):
    return numerology(testbed.FrameFormat()).amplitude * 10 ** (-snr_db / 20)


@pytest.mark.parametrize("taps", [[1], [1, 0.35 - 0.2j, 0.2j, -0.08]])
def test_999_of_1000_frames_are_found_at_5_db_with_offsets_up_to_8_percent(taps, rng):
    taps, found, reported = np.array(taps) / np.linalg.norm(taps), 0, 0
    for seed, offset in enumerate(np.linspace(-0.08, 0.08, 41)):
        delay = rng.integers(100, 200)
        samples = np.convolve(np.pad(waveform_of(frames(count=100, seed=seed))[0], (delay, 0)), taps)
        samples = samples * np.exp(2j * np.pi * offset * np.arange(samples.size)) + noise_std(5) * noise(
            rng, samples.size
        )
        detected = testbed.find_frames(samples, 2e6)
        reported += len(detected)
        found += sum(
            (frame.start - delay + 4) % 2800 <= 8 and abs(frame.cfo_hz - offset * 2e6) < 3e3 for frame in detected
        )
    assert found >= 0.999 * 4100
    assert reported == found


@pytest.mark.parametrize("shift", [0, 5, 10])
def test_real_wifi_packets_are_found_and_nothing_inside_them(shift, data):
    rows = list(csv.DictReader((data / "wifi_iq/packets.csv").read_text().splitlines()))
    assert len(rows) > 200
    for name in {row["file"] for row in rows}:
        path = data / "wifi_iq" / name
        samples = (
            loadmat(path)["signal"].ravel()
            if path.suffix == ".mat"
            else np.fromfile(path, "<i2").astype("f4").view("c8")
        )
        found = testbed.find_frames(np.pad(samples, (shift, 0)), 20e6)
        for row in (row for row in rows if row["file"] == name):
            start, end = int(row["start"]) + shift, int(row["end"] or 0) + shift
            # Where the end is unknown, the packet is an aggregate of over 2,000 samples.
            inside = [frame for frame in found if start - 8 <= frame.start < (end if row["end"] else start + 2000) - 20]
            assert len(inside) == 1, (name, start)
            assert abs(inside[0].start - start) <= 8
            assert abs(inside[0].cfo_hz - float(row["cfo_hz"])) <= 3e3


@pytest.mark.parametrize("tone", [0, 1, 30])
def test_noise_and_tones_hold_no_frames(tone, rng):
    samples = noise(rng, 2**21) + tone * np.exp(0.7j * np.arange(2**21))
    assert testbed.find_frames(samples, 2e6) == []


def test_snr_is_reported_at_any_scale_and_channel_count(rng):
    samples = np.pad(waveform_of(frames(count=50)), [(0, 0), (77, 0)]) * [[1], [1j]]
    for scale in (1e-12, 3e4):
        found = testbed.find_frames(scale * (samples + noise_std(15) * noise(rng, *samples.shape)), 2e6)
        assert [frame.start for frame in found] == list(range(77, 140000, 2800))
        assert np.mean([frame.snr_db for frame in found]) == pytest.approx(15, abs=0.3)


@pytest.mark.parametrize("length", [0, 1, 319, 5000])
def test_silence_and_short_input_hold_no_frames(length):
    assert testbed.find_frames(np.zeros(length, complex), 1e6) == []
    assert testbed.find_frames(np.ones(length, complex), 1e6) == []


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.full(999, np.nan, complex), "NaN"),
        (np.ones(999), "complex"),
        (np.ones((999, 2), complex), "Transpose"),
    ],
)
def test_unusable_samples_are_refused(samples, message):
    with pytest.raises(testbed.DataError, match=message):
        testbed.find_frames(samples, 1e6)
