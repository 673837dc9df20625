"""The grid that receivers get, as `testbed.dataset` gives it."""

import numpy as np
import pytest
import torch
from helpers import TINY, db, power
from modules import ExactDemapper
from torch.utils.data import DataLoader

import testbed

pytestmark = pytest.mark.usefixtures("no_report")
SMALL = {"capture.count": 5, "capture.frames": 6}


def whole(frames, **options):
    return next(iter(DataLoader(frames, batch_size=len(frames), **options)))


def sent_values(grid, bits):
    labels = (bits @ torch.tensor([8.0, 4, 2, 1])).long()
    return grid.known + torch.tensor(testbed.qam(4))[labels] * grid.is_data


@pytest.mark.parametrize("antennas", [1, 3])
def test_the_grids_fields_agree_with_each_other_and_with_what_was_sent(antennas):
    settings = {"sim.preset": "pluto-pair", "sim.tap_powers_db": [0, -3], "radio.rx.channels": range(antennas)}
    testbed.run("capture", SMALL | settings | {"sim.snr_db": 14}, out="run")
    grid, bits = whole(testbed.dataset("run"))
    assert grid.values.shape == (30, antennas, 31, 52) and grid.channel.shape == (30, 1, antennas, 31, 52)
    assert grid.known.shape == grid.equalised.shape == grid.equalised_noise.shape == bits.shape[:-1] == (30, 1, 31, 52)
    assert grid.is_data.shape == (31, 52) and grid.is_data.sum() == 27 * 48
    assert torch.equal(grid.known == 0, grid.is_data.expand(30, 1, -1, -1))

    sent, noise = sent_values(grid, bits), float(grid.noise.mean())
    assert power(grid.values.numpy()) - noise == pytest.approx(1, abs=0.1)
    assert power((grid.values - grid.channel[:, 0] * sent).numpy()) == pytest.approx(noise, rel=0.2)
    assert ((grid.equalised - sent).abs() ** 2 / grid.equalised_noise).mean() == pytest.approx(1, abs=0.15)
    # The FFT of the last payload symbol, whose window opens a little early.
    body = grid.samples[..., 33 * 80 - 68 : 33 * 80 - 4].roll(-4, -1)
    spectrum = torch.fft.fft(body, norm="ortho")[..., [*range(-26, 0), *range(1, 27)]]
    assert power((spectrum - grid.values[:, :, -1]).numpy()) < 0.3 * noise


def test_two_antennas_gain_3_db():
    errors = []
    for antennas in (1, 2):
        settings = {"sim.preset": "awgn", "sim.snr_db": 8, "radio.rx.channels": range(antennas)}
        grid, bits = whole(testbed.dataset(testbed.run("capture", SMALL | settings)["folder"]))
        errors.append(power((grid.equalised - sent_values(grid, bits)).numpy()))
    assert db(errors[0] / errors[1]) == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("workers", [0, 1])
def test_noise_is_fresh_in_each_epoch_if_asked_for(workers):
    testbed.run("capture", SMALL | {"sim.preset": "awgn"}, out="run")
    assert torch.equal(*(whole(frames, num_workers=workers)[0].values for frames in [testbed.dataset("run")] * 2))
    frames = testbed.dataset("run", snr_db=6.4)
    (first, bits), (second, _) = (whole(frames, num_workers=workers) for _ in range(2))
    assert db(power((first.values - second.values).numpy()) / 2) == pytest.approx(-6.4, abs=0.2)
    llrs = ExactDemapper()(first, torch.zeros_like(bits))[:, :, first.is_data]
    loss = torch.nn.functional.binary_cross_entropy_with_logits(-llrs, bits[:, :, first.is_data])
    assert 4 * (1 - loss / np.log(2)) == pytest.approx(2.278, abs=0.07)


def test_an_export_gives_the_runs_tensors_and_its_splits():
    testbed.run("capture", SMALL, out="run")
    testbed.export_run("run", "set")
    assert torch.equal(whole(testbed.dataset("run"))[0].equalised, whole(testbed.dataset("set"))[0].equalised)
    assert [len(testbed.dataset("set", split=split)) for split in ("train", "test")] == [24, 6]


@pytest.mark.long
def test_transmitters_are_never_mixed():
    testbed.run("compare", TINY | {"compare.setups": ["qam", "rl"], "compare.snr_db": [9]}, out="run")
    with pytest.raises(testbed.DataError, match=r"2 transmitters.*qam, rl"):
        testbed.dataset("run")
    assert [len(testbed.dataset("run", setup="rl", split=split)) for split in ("train", "test")] == [50, 400]
