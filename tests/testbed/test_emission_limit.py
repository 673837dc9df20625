"""`compare.aclr_db` through whole runs, with every transmission watched."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import db, frames, power
from scipy import signal

import testbed
from testbed.models.autoencoder.setups import SETUPS
from testbed.radio.simulator.frontends import SimTransmitter
from testbed.radio.simulator.impairments import amplifier_curve
from testbed.radio.waveform.receiver import receive

# Short frames and a clean amplifier that is not the preset's, so that runs are quick.
LINK = {
    "sim.preset": "awgn",
    "sim.snr_db": 65,
    "sim.amplifier_saturation_db": 4,
    "sim.amplifier_smoothness": 3,
    "sim.amplifier_phase_rad": -0.3,
    "frame.oversampling": 4,
    "frame.payload_symbols": 7,
    "compare.frames_per_capture": 16,
    "compare.blocks": 64,
    "compare.step_db": 1.0,
    "training.amplifier_steps": 12,
    "training.amplifier_rounds": 2,
    "training.batch_blocks": 4,
    "training.tuning_captures": 0,
}
LIMITED = LINK | {"compare.aclr_db": 38}


@pytest.fixture
def on_air(monkeypatch):
    """Each transmission's mean power in dBFS, and its true ACLR."""
    seen, start = [], SimTransmitter.start

    def watched(self, sending):
        output = amplifier_curve(sending.samples[0], 10**-0.8, 3, -0.3)
        at, density = signal.welch(output, fs=256, nperseg=1024, return_onesided=False, detrend=False)
        own, *others = (density[np.abs(at - centre) < 26.5].sum() for centre in (0, -64, 64))
        seen.append((db(power(sending.samples) * 15 / 13), db(own / max(others))))
        return start(self, sending)

    monkeypatch.setattr(SimTransmitter, "start", watched)
    return seen


@pytest.fixture
def register(monkeypatch):
    def register(name, **parts):
        monkeypatch.setitem(SETUPS, name, None)
        testbed.register_setup(name, **parts)

    return register


@pytest.mark.long
def test_setups_are_ranked_by_margin_at_their_own_drives_and_no_probe_is_far_out(on_air):
    results = testbed.run("compare", LIMITED | {"compare.setups": ["qam-csi", "qam-dpd"]})
    plain, shaped = results["setups"].values()
    assert 38 <= plain["aclr_db"] < 38.6 and shaped["aclr_db"] >= 38
    assert min(aclr for _, aclr in on_air) > 37.5
    assert on_air[0][0] < -23.5
    # The link has 65 dB at 12 dB of back-off, and this amplifier is nearly linear at the plain frames' drive.
    assert plain["margin_db"] == pytest.approx(65 + 12 - plain["backoff_db"] - plain["required_snr_db"], abs=0.5)
    assert shaped["gain_over"]["qam-csi"]["db"] == pytest.approx(shaped["margin_db"] - plain["margin_db"])
    assert shaped["gain_over"]["qam-csi"]["db"] > 2
    drawn = {path.stem for path in Path(results["folder"], "figures").glob("*.png")}
    assert {"spectra", "gain_and_phase", "margin_against_drive"} <= drawn


@pytest.mark.long
def test_a_shaper_that_splatters_is_not_ranked_and_gets_no_more_power(on_air, register):
    register("splatter", shaper=lambda x: x / np.maximum(np.abs(x), 1))
    results = testbed.run("compare", LIMITED | {"compare.setups": ["qam-csi", "splatter"]})
    plain, splatter = results["setups"].values()
    assert splatter["aclr_db"] < 30 and splatter["margin_db"] is None and not splatter["is_ranked"]
    assert splatter["gain_over"] == plain["gain_over"] == {} and plain["margin_db"] > 40
    assert "splatter" in results["problems"]["limit broken"]
    assert max(level for level, _ in on_air) < -11.9


class Cubic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2))

    def forward(self, x):
        return x * (1 + torch.view_as_complex(self.weight) * (x.real**2 + x.imag**2))


@pytest.mark.long
def test_a_users_shaper_learns_predistortion_from_the_limit(register):
    register("cubic", shaper=Cubic(), trained_by="twin")
    settings = LIMITED | {"training.setup": "cubic", "training.amplifier_steps": 80, "training.amplifier_rounds": 1}
    results = testbed.run("train", settings)
    # The amplifier turns strong samples backwards, so the shaper must turn them forwards.
    assert testbed.load_setup(Path(results["folder"], "weights/cubic.safetensors")).shaper.weight[1] > 0.01
    assert results["setups"]["cubic"]["drive_bounded_by"] == "emissions"


@pytest.mark.long
def test_without_a_limit_nothing_is_sent_above_the_back_off_and_stored_weights_hold_no_drive(on_air):
    results = testbed.run("train", LINK | {"training.setup": "waveform", "frame.backoff_db": 14})
    assert max(level for level, _ in on_air) < -13.8
    assert testbed.load_setup(Path(results["folder"], "weights/waveform.safetensors")).request(count=2).drive_db == 0


def test_a_link_too_noisy_to_show_the_limit_is_refused(on_air):
    with pytest.raises(testbed.RadioError, match=r"cannot be confirmed.*cable"):
        testbed.run("compare", LIMITED | {"sim.snr_db": 22, "compare.aclr_db": 50, "compare.setups": ["qam-csi"]})
    assert max(level for level, _ in on_air) < -11.9


@pytest.mark.parametrize(
    ("settings", "remedy"), [({"frame.oversampling": 2}, "oversampling = 4"), ({"compare.sweep": "gain"}, "remove one")]
)
def test_a_limit_that_cannot_be_kept_is_refused_at_once(settings, remedy):
    with pytest.raises(testbed.ConfigError, match=remedy):
        testbed.load_config(LIMITED | settings)


@pytest.mark.long
def test_a_radio_host_caps_the_mean_power_and_the_search_stops_there(serve):
    served = {key: value for key, value in LINK.items() if key.startswith("sim.")}
    _, trainer = serve(served | {"link.limits.max_mean_dbfs": -20.0})
    trainer |= {key: value for key, value in LIMITED.items() if key not in served}
    with testbed.open_station(trainer) as station, pytest.raises(testbed.ConfigError, match="max_mean_dbfs"):
        station.measure(frames(count=2))
    setup = testbed.run("train", trainer | {"training.setup": "qam-csi"})["setups"]["qam-csi"]
    assert (setup["backoff_db"], setup["drive_bounded_by"]) == (pytest.approx(20.1), "radio host")


@pytest.mark.long
def test_both_drivers_carry_oversampled_frames(pair):
    request = frames(count=6, frame=testbed.FrameFormat(oversampling=4))
    with testbed.open_station(pair[2] | {"radio.sample_rate_hz": 4e6}) as station:
        capture = station.measure(request)
    assert receive(capture.samples, request).indices.tolist() == list(range(6))
