"""`testbed uplink`, against theory and from end to end."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, db, noise, power
from scipy import special

import testbed
from testbed.config.loading import with_array
from testbed.experiments.uplink.reception import levels_in, outcomes_of
from testbed.experiments.uplink.sources import uplink_request
from testbed.models.uplink import receivers
from testbed.models.uplink.ep import _inverse
from testbed.models.uplink.grid import lmmse
from testbed.radio.waveform.uplink_reception import sent_in

SMALL = {"sim.preset": "epa", "radio.tx.channels": [0, 1], "radio.rx.channels": [0, 1, 2, 3], "uplink.bits": 3}
SMALL |= {"uplink.receivers": ["lmmse"], "uplink.pilot_symbols": 4, "compare.blocks": 32, "compare.snr_db": [-3, 20]}


@pytest.fixture(autouse=True)
def _forgetting_detectors(monkeypatch):
    monkeypatch.setattr(receivers, "RECEIVERS", dict(receivers.RECEIVERS))


def recorded(settings, count=1, users=4, antennas=16):
    config = with_array(testbed.load_config({"sim.preset": "epa"} | settings), users, antennas)
    with testbed.open_station(config) as station:
        return config, [station.measure(uplink_request(config, users, seed)) for seed in range(count)]


def block_errors(names, settings, count, **array):
    config, captures = recorded(settings, count, **array)
    outcomes = [outcomes_of(capture, names, 0.0, 0, config)[0] for capture in captures]
    return [sum(np.count_nonzero(each[name].wrong_bits) for each in outcomes) for name in names]


def grid_and_sent(settings, **array):
    config, (capture,) = recorded(settings, **array)
    grids = []
    testbed.register_detector("spy", lambda grid: grids.append(grid) or np.ones((*grid.equalised.shape, 4)))
    outcomes_of(capture, ["spy"], 0.0, 0, config)
    return grids[0][0], sent_in(capture.request)[1]


def test_the_small_inverses_are_lapacks(rng):
    roots = noise(rng, 50, 4, 6)
    matrices = roots @ roots.conj().mT
    assert np.allclose(
        _inverse(matrices.transpose(1, 2, 0).copy()).transpose(2, 0, 1), np.linalg.inv(matrices), atol=1e-3
    )


def test_lmmse_is_unbiased_and_knows_its_error(rng):
    channel, sent, levels = noise(rng, 3, 4, 2), noise(rng, 3, 20000, 2), np.array([0.1, 0.5, 1, 2])
    values = np.einsum("kmn,ktn->mtn", channel, sent) + levels[:, None, None] ** 0.5 * noise(rng, 4, 20000, 2)
    symbols, errors = lmmse(values, channel, levels)
    assert np.mean(symbols * sent.conj(), axis=1) == pytest.approx(np.ones((3, 2)), abs=0.04)
    assert np.mean(np.abs(symbols - sent) ** 2, axis=1) == pytest.approx(errors[:, 0], rel=0.04)


def test_the_snr_is_each_users_at_one_antenna():
    _, (capture,) = recorded({"sim.preset": "awgn", "sim.snr_db": 7})
    assert levels_in(capture).snr_db == pytest.approx(7, abs=0.3)


@pytest.mark.parametrize("preset", ["awgn", "pluto-pair"])
def test_at_full_resolution_one_user_gains_the_number_of_antennas(preset):
    grid, sent = grid_and_sent({"sim.preset": preset, "sim.snr_db": 0, "uplink.bits": "full"}, users=1, antennas=8)
    error = power((grid.equalised - sent)[:, grid.is_data])
    assert db(error) == pytest.approx(db(1 / 8), abs=0.4 if preset == "awgn" else 1)
    assert db(error) == pytest.approx(db(grid.equalised_noise.mean()), abs=0.7)
    assert not grid.thresholds.size


@pytest.mark.parametrize("bits", [1, 2])
def test_a_detectors_grid_holds_the_converters_output_and_its_exact_model(bits):
    grid, sent = grid_and_sent({"sim.snr_db": 0, "uplink.bits": bits, "sim.clock_offset_ppm": 40})
    assert grid.thresholds.shape == (16, 2**bits - 1)
    assert np.count_nonzero(np.unique(grid.samples[0].real)) == 2**bits
    assert not grid.known[:, grid.is_data].any()
    assert power(grid.channel) == pytest.approx(1, rel=1e-3)
    spectra = np.zeros((16, *grid.carrier.shape), complex)
    spectra[..., np.r_[-26:0, 1:27]] = np.einsum("kmn,ktn->mtn", grid.input_channel, sent) * grid.timing
    expected = (np.fft.ifft(spectra, norm="ortho") * grid.carrier).real[:, -27:]
    # The noise carries a sample over the top threshold as often as the Gaussian tail says.
    margins = expected - grid.thresholds[:, -1:, None]
    crossed = (margins > 0) != (grid.windows.real[:, -27:] > grid.thresholds[:, -1:, None])
    tails = special.ndtr(-np.abs(margins) / np.sqrt(grid.input_noise / 2)[:, None, None])
    assert crossed.mean() == pytest.approx(tails.mean(), rel=0.08)


def test_behind_one_bit_each_receiver_beats_the_one_before():
    linear, ep, joint, told = block_errors(["lmmse", "ep", "joint", "true-channel"], {"sim.snr_db": 1.5}, 6)
    assert linear > 1.5 * ep
    assert ep > 2 * joint
    assert told <= ep


def test_no_receiver_decodes_beyond_the_capacity_of_the_signs():
    """Four users send 8 bits on each of 48 subcarriers, and two antennas keep 4 bits of each of 64 samples."""
    assert block_errors(["joint"], {}, 1, antennas=2) == [16]


def test_two_users_reach_two_antennas_at_full_resolution():
    names, settings = ["lmmse", "ep", "joint", "true-channel", "ep+bussgang-ls"], {"uplink.bits": "full"}
    assert block_errors(names, settings, 2, users=2, antennas=2) == [0] * 5


def test_a_lost_frame_counts_as_errors():
    config, (capture,) = recorded({}, users=2, antennas=2)
    (outcome,) = outcomes_of(capture, ["ep"], 100.0, 0, config)[0].values()
    assert (outcome.lost_frames, np.count_nonzero(outcome.wrong_bits)) == (1, 8)


@pytest.mark.long
def test_a_run_reports_curves_and_goodput():
    results = testbed.run("uplink", SMALL)
    low, high = results["receivers"]["lmmse"]["curve"]
    # Two users, with four blocks of 648 bits in 39 symbols of 80 samples at 20 MS/s.
    assert high["goodput_bps"] == pytest.approx(2 * 4 * 648 / (39 * 80 / 20e6))
    assert low["block_error_rate"] > 0.9
    folder = Path(results["folder"])
    assert "Required SNR" in (folder / "report.html").read_text()
    assert (folder / "curves/uplink.csv").exists()
    testbed.export_run(folder, "exported")


def test_stored_frames_bring_their_own_format_and_a_curve_that_never_crosses_gives_null():
    settings = SMALL | {"capture.kind": "uplink", "capture.count": 3, "autoencoder.bits_per_symbol": 6}
    folder = testbed.run("capture", settings)["folder"]
    results = testbed.run("uplink", {"uplink.receivers": ["ep"], "compare.step_db": 2}, captures=folder)
    assert (results["uplink"]["bits_per_symbol"], results["uplink"]["stored_frames"]) == (6, 3)
    assert results["receivers"]["ep"]["required_snr_db"] is None
    assert results["receivers"]["ep"]["curve"][-1]["snr_db"] > 25
    with pytest.raises(testbed.ConfigError, match=r"sent with uplink\.pilot_symbols = 4"):
        testbed.run("uplink", {"uplink.pilot_symbols": 8}, captures=folder)


def test_a_campaign_sweeps_the_converters():
    campaign = {"campaign.experiment": "uplink", "campaign.sweep": {"uplink.bits": [4, "full"]}}
    results = testbed.run("campaign", SMALL | campaign | {"compare.blocks": 8})
    assert [list(point["results"]["receivers"]) for point in results["points"]] == [["lmmse"]] * 2


def test_a_torch_module_gets_tensors_and_priors():
    import torch

    from testbed.models.decoding.demapping import gaussian_log_likelihoods
    from testbed.models.transceiver.receivers import llrs_from

    class Exact(torch.nn.Module):
        def forward(self, grid, priors):
            assert isinstance(grid.thresholds, torch.Tensor)
            points = torch.tensor(testbed.qam(4))
            return llrs_from(gaussian_log_likelihoods(grid.equalised, grid.equalised_noise, points), priors)

    testbed.register_detector("exact", Exact())
    own, built_in = block_errors(["exact", "lmmse"], {"sim.snr_db": 2}, 1)
    assert 0 < built_in < 16
    assert own == pytest.approx(built_in, abs=1)


def test_the_example_of_a_detector(capsys):
    runpy.run_path(str(ROOT / "examples/own_detector.py"))
    own, linear = (int(line.split()[2][:-1]) for line in capsys.readouterr().out.splitlines() if " loses " in line)
    assert own > linear + 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"uplink.receivers": ["jiont"]}, "Did you mean 'joint'"),
        ({"uplink.receivers": ["ep+magic"]}, "'magic' is unknown"),
        ({"uplink.receivers": ["true-channel+ep"]}, "told the channel"),
        ({"uplink.receivers": ["ep+blmmse"], "uplink.bits": "full"}, "few bits"),
        ({"uplink.bits": 5}, "uplink.bits"),
        ({"uplink.pilot_symbols": 250}, "impossible"),
        ({"sim.user_clocks_ppm": [0, 5]}, "one clock"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.run("uplink", settings)
