"""A user's mapper, shaper and receiver: trained in every way, stored, and refused when they cannot work."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, as_options, cli, db, measure, outcome, power, quadrature_bmi
from modules import Calling, Cubic, Despreading, ExactDemapper, Spreading, Table, TwoLayers
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.experiments.training import loop
from testbed.models.autoencoder.setups import SETUPS
from testbed.radio.station import LocalStation
from testbed.radio.waveform.framing import waveform_of

pytestmark = pytest.mark.usefixtures("no_report")
OWN = TINY | {"training.setup": "own", "sim.preset": "awgn"}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def curves(settings, *names):
    setups = testbed.run("compare", settings | {"compare.setups": list(names)})["setups"]
    return [np.array([row["block_errors"] for row in setups[name]["curve"]]) for name in names], setups


def weights_of(results):
    return Path(results["folder"], "weights/own.safetensors")


@pytest.mark.long
@pytest.mark.parametrize("iterative", [True, False])
def test_an_exact_demapper_as_a_module_equals_qam_csi(iterative):
    testbed.register_setup("own", receiver=ExactDemapper())
    settings = {"autoencoder.idd": iterative, "autoencoder.refine": iterative, "compare.snr_db": [7.0]}
    (ours, theirs), _ = curves(settings | {"compare.blocks": 400}, "qam-csi", "own")
    # Here the errors halve in about 0.15 dB, so 0.03 dB would be 15% of them.
    assert ours > 25
    assert theirs == pytest.approx(ours, rel=0.1)


@pytest.mark.long
def test_a_fresh_two_layer_demapper_comes_near_qam_csi_and_works_on_a_good_link_too():
    before = copy.deepcopy(module := TwoLayers())
    testbed.register_setup("own", receiver=module)
    settings = {"sim.preset": "pluto-pair", "autoencoder.idd": False, "autoencoder.refine": False}
    (ours, theirs), setups = curves(
        settings | {"compare.snr_db": [7.0, 7.15, 29], "compare.blocks": 1000}, "qam-csi", "own"
    )
    assert 0 == theirs[2] < theirs[1] < ours[0]
    assert setups["own"]["weights"] == 3 * 64 + 64 + 64 * 4 + 4
    assert all(map(torch.equal, module.parameters(), before.parameters()))


@pytest.mark.long
@pytest.mark.parametrize("method", ["twin", "wgan", "sim"])
def test_all_three_parts_learn_through_a_channel_model_and_come_back_as_modules(method):
    parts = {"mapper": Table(shape=(48,)), "shaper": Cubic(), "receiver": TwoLayers()}
    testbed.register_setup("own", **parts, trained_by=method)
    results = testbed.run("train", OWN)
    setup = testbed.load_setup(weights_of(results))
    for role, part in parts.items():
        assert type(getattr(setup, role)) is type(part)
        assert not any(map(torch.equal, getattr(setup, role).parameters(), part.parameters()))
    assert (results["tx_updates"], results["constellation"]) == (1, None)
    assert results["seconds"]["own"] > 0
    frames = waveform_of(setup.request(count=3)).reshape(3, -1)
    assert db(power(frames[:, :-160])) == pytest.approx(-12, abs=0.01)
    assert not frames[:, -160:].any()


@pytest.mark.long
def test_a_shaper_learns_to_undo_compression_through_the_twin():
    testbed.register_setup("own", shaper=Cubic(), trained_by="twin")
    settings = {"sim.amplifier_saturation_db": 7.0, "autoencoder.bits_per_symbol": 8, "training.snr_db": 24.0}
    results = testbed.run("train", OWN | settings | {"training.offline_steps": 25})
    assert 0.01 < testbed.load_setup(weights_of(results)).shaper.gain < 0.2


@pytest.mark.long
def test_reinforcement_repairs_a_mapper_that_spreads_its_symbols():
    mapper = Spreading()
    mapper.points.data[5] = -mapper.points.data[5] / 3
    testbed.register_setup("own", mapper=mapper, receiver=Despreading(), trained_by="rl")
    settings = {"training.tx_updates": 25, "training.frames_per_update": 20, "training.tx_learning_rate": 0.08}
    points = testbed.load_setup(weights_of(testbed.run("train", OWN | settings))).mapper.points.detach().numpy()
    distances = np.abs(testbed.normalise(points)[5] - testbed.qam(4))
    assert distances.argmin() == 5


@pytest.mark.long
def test_a_constellation_for_each_subcarrier_is_learned_from_a_remote_trainer_on_plutos(serve, plutos):
    tx, rx, _ = plutos
    link = serve(radio_config(transmitter(tx), receiver(rx, gain_db="auto")))[1]
    options = as_options(link | {"training.snr_db": 6.4, "training.tx_learning_rate": 0.1, "training.annealing_db": 2})
    done = cli("train", "per-subcarrier", "--plugin", ROOT / "examples/own_mapper.py", *options, "--out", "run")
    assert done.returncode == 0, done.stderr
    with pytest.raises(testbed.ConfigError, match="--plugin"):
        testbed.load_setup("run/weights/per-subcarrier.safetensors")
    exec((ROOT / "examples/own_mapper.py").read_text(), {})
    mapper = testbed.load_setup("run/weights/per-subcarrier.safetensors").mapper
    tables = mapper(torch.arange(16)[:, None].expand(16, 48)).detach().numpy().T
    assert np.abs(tables - tables[0]).max() > 0.01
    learned = np.mean([quadrature_bmi(table / power(tables) ** 0.5, 6.4) for table in tables])
    assert learned > quadrature_bmi(testbed.qam(4), 6.4) + 0.01


def test_stored_captures_train_a_receiver_as_live_ones_do_and_the_best_weights_are_kept():
    testbed.run("capture", {"capture.count": 4, "capture.frames": 8, "radio.rx.channels": [0, 1]}, out="data")
    module = Calling(lambda grid, weight: weight * ExactDemapper()(grid, torch.zeros(*grid.equalised.shape, 4)))
    testbed.register_setup("own", receiver=module)
    settings = {"training.setup": "own", "training.receiver_steps": 1, "training.rx_learning_rate": 0.4}
    results = testbed.run("train", settings, captures="data")
    (_, first), (_, last) = *results["setups"]["own"]["history"]["tuning/bmi"][-1:], (0, results["bmi"])
    assert testbed.load_setup(weights_of(results)).receiver.weight == 1
    assert last > first > 2.5


@pytest.mark.long
@pytest.mark.parametrize("method", ["captures", "rl"])
def test_a_training_of_own_modules_resumes_exactly_and_refuses_others(method, monkeypatch):
    def register(width):
        testbed.register_setup("own", mapper=Table(shape=(48,)), receiver=TwoLayers(width=width), trained_by=method)

    register(8)
    settings = OWN | {"output.checkpoint_s": 0, "training.lag": 1, "training.tuning_captures": 2}
    expected, save, saved = testbed.run("train", settings), loop.save_checkpoint, []

    def killed_after(*arguments):
        saved.append(save(*arguments))
        if len(saved) % 3 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "save_checkpoint", killed_after)
    while not Path("run/results.json").exists():
        try:
            results = testbed.run("train", settings, out="run")
        except KeyboardInterrupt:
            register(9)
            with pytest.raises(testbed.ConfigError, match="other modules"):
                testbed.run("train", settings, out="run")
            register(8)
    assert outcome(results) == outcome(expected)
    assert weights_of(results).read_bytes() == weights_of(expected).read_bytes()


def test_a_resumed_comparison_refuses_another_function_under_the_same_name(monkeypatch):
    testbed.register_setup("own", testbed.qam(4) * 1j)
    monkeypatch.setattr(LocalStation, "measure", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        testbed.run("compare", {"compare.setups": ["own"]}, out="run")
    testbed.register_setup("own", np.roll(testbed.qam(4), 1))
    with pytest.raises(testbed.ConfigError, match="other parts"):
        testbed.run("compare", {"compare.setups": ["own"]}, out="run")


def llrs(grid):
    return torch.view_as_real(grid.equalised).repeat(1, 1, 1, 1, 2)


@pytest.mark.parametrize(
    ("part", "function", "method", "message"),
    [
        ("receiver", lambda grid, w: w * llrs(grid)[:, 0], "captures", r"real LLRs .* here \[\d+, 1, 31, 52, 4\]"),
        ("receiver", lambda grid, w: w * llrs(grid).log(), "captures", "NaN"),
        ("receiver", lambda grid, w: w * torch.ones_like(llrs(grid)), "captures", "ignores its input"),
        ("receiver", lambda grid, w: w * torch.randn_like(llrs(grid)), "captures", "ignores its input"),
        ("receiver", lambda grid, w: (w * llrs(grid)).detach(), "captures", "No finite gradient"),
        ("receiver", lambda grid, w: w * grid.symbols, "captures", r"test_own_modules\.py:\d+: AttributeError"),
        ("receiver", lambda grid, w: w * llrs(grid), "rl", "trains a transmitter"),
        ("mapper", lambda labels, w: w * labels, "rl", "complex values"),
        ("mapper", lambda labels, w: w * 1j * labels.log(), "rl", "NaN"),
        ("mapper", lambda labels, w: w * 1j * torch.ones_like(labels), "rl", "ignores its input"),
        ("mapper", lambda labels, w: w * torch.fft.fft(labels - 7.5), "rl", "Give a receiver"),
        ("mapper", lambda labels, w: w * 1j * (labels - 7.5), "captures", "Set trained_by"),
        ("shaper", lambda frames, w: w * frames[..., 1:], "twin", "input's shape"),
        ("shaper", lambda frames, w: w * frames.flip(-1), "twin", "preamble"),
        ("shaper", lambda frames, w: w * frames * frames.abs() ** 6, "twin", "would clip"),
        ("shaper", lambda frames, w: w * frames, "rl", "not a shaper"),
    ],
)
def test_a_fault_is_named_before_any_airtime_is_spent(part, function, method, message, monkeypatch):
    monkeypatch.setattr(LocalStation, "measure", lambda *_: pytest.fail("airtime was spent"))
    testbed.register_setup("own", **{part: Calling(function)}, trained_by=method)
    for experiment in ("train", "compare"):
        with pytest.raises(testbed.TestbedError, match=f"'own'.*{message}"):
            testbed.run(experiment, OWN | {"compare.setups": ["qam-csi", "own"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"receiver": TwoLayers}, "instance"),
        ({"receiver": TwoLayers(), "demapper": abs}, "together"),
        ({"receiver": TwoLayers(), "trained_by": "twins"}, "Did you mean 'twin'"),
    ],
)
def test_a_registration_that_cannot_be_meant_is_refused(options, message):
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.register_setup("own", **options)


@pytest.mark.long
def test_lazy_layers_a_last_layer_of_zeros_and_batch_norm_are_no_fault():
    module = TwoLayers()
    module.layers = torch.nn.Sequential(
        torch.nn.LazyLinear(8), torch.nn.BatchNorm3d(1, affine=False), torch.nn.Dropout(0.1), torch.nn.Linear(8, 4)
    )
    torch.nn.init.zeros_(module.layers[-1].weight)
    testbed.register_setup("own", receiver=module)
    results = testbed.run("train", OWN | {"training.receiver_steps": 60, "training.rx_learning_rate": 0.05})
    assert results["bmi"] > 1
    again = testbed.run("compare", TINY | {"compare.snr_db": [9]}, weights=results["folder"])
    assert list(again["setups"]) == ["qam", "qam-csi", "own"]


@pytest.mark.parametrize("size", [0, 316, 317, 3000])
def test_bytes_come_back_whole_or_not_at_all(size, rng):
    setup, data = testbed.load_setup(ROOT / "tests/stored/v1/weights/twin.safetensors"), rng.bytes(size)
    request = setup.request(data=data)
    assert request.count == -(-(size + 8) // 324)
    capture = testbed.read_capture(testbed.write_capture(measure(request, "office"), "file"))
    assert setup.decode(capture).data == data
    assert setup.decode(measure(request, snr_db=3.0)).data is None


@pytest.mark.long
def test_bytes_of_zeros_are_sent_like_random_ones_and_cross_the_link(serve):
    request = testbed.CodedFrames(constellation=testbed.qam(4), data=bytes(600_000), frame={"payload_symbols": 256})
    assert db(np.abs(waveform_of(request)).max() ** 2 / power(waveform_of(request))) < 13
    with testbed.open_station(serve()[1]) as remote, testbed.open_station() as local:
        assert np.array_equal(remote.measure(request).integers, local.measure(request).integers)
    with pytest.raises(ValueError, match="need 4 frames"):
        testbed.CodedFrames(constellation=testbed.qam(4), data=bytes(1000), count=3)


def test_a_flipped_bit_anywhere_in_a_weights_file_is_refused_or_changes_nothing(rng):
    results = testbed.run("train", TINY | {"training.setup": "nn-rx"})
    content = (path := Path(results["folder"], "weights/nn-rx.safetensors")).read_bytes()
    for place in [*rng.integers(len(content), size=150), content.index(b'format_version\\": 3') + 18]:
        for mask in (1, 2):
            path.write_bytes(content[:place] + bytes([content[place] ^ mask]) + content[place + 1 :])
            with pytest.raises(testbed.DataError, match="Cannot use the weights"):
                testbed.load_setup(path)


@pytest.mark.parametrize("kept", [0, 200, -10])
def test_a_cut_checkpoint_costs_time_but_changes_no_result(kept, monkeypatch):
    settings = TINY | {"training.setup": "rl", "output.checkpoint_s": 0}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("testbed.experiments.training.train._score", lambda *_: 1 / 0)
        testbed.run("train", settings, out="run")
    (path := Path("run/progress/rl.checkpoint")).write_bytes(path.read_bytes()[:kept])
    assert outcome(testbed.run("train", settings, out="run")) == outcome(testbed.run("train", settings))


def test_setups_of_ones_own_stay_out_of_the_default_comparison():
    testbed.register_setup("own", receiver=TwoLayers())
    assert "own" in SETUPS
    assert testbed.load_config().compare.setups == ["qam", "qam-csi", "nn-rx", "sim", "rl", "wgan", "twin"]
