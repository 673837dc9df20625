"""Any settings give a config or a named error, and any config that is accepted a result or a named error."""

import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import testbed
from testbed.commands.options import load
from testbed.config.docs import choices, example_config
from testbed.config.loading import all_settings
from testbed.experiments.runner import execute, prepare

FIELDS = dict(all_settings())
KEYS = st.sampled_from([*FIELDS, "sim", "radio", "radio.tx", "seed.x", "campaign.sweep.seed", ""])
TEXT = st.text(st.characters(), max_size=5)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.dates() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
EXAMPLE = example_config(testbed.load_config())
SHORT = {"capture.count": 1, "capture.frames": 2}


def survives_being_stored(config):
    Path("stored.toml").write_text(tomli_w.dumps(config.model_dump(mode="json", exclude_none=True)), "utf-8")
    return testbed.load_config("stored.toml").seed == config.seed


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_mapping(mapping):
    with suppress(testbed.ConfigError):
        assert survives_being_stored(testbed.load_config(mapping))


@given(st.lists(TEXT | st.builds("{}={}".format, KEYS, VALUES | st.text("[]{}=,.'\" \n1a")), max_size=3))
def test_any_overrides(overrides):
    with suppress(testbed.ConfigError):
        assert survives_being_stored(load(None, overrides))


@given(st.sets(st.integers(0, EXAMPLE.count("\n# ")), max_size=9), st.integers(0, len(EXAMPLE)), st.binary(max_size=3))
def test_any_edit_of_the_example_file(uncommented, place, typed):
    first, *rest = EXAMPLE.encode().split(b"\n# ")
    edited = first + b"".join(b"\n" + b"# " * (index not in uncommented) + part for index, part in enumerate(rest))
    Path("edited.toml").write_bytes(edited[:place] + typed + edited[place:])
    with suppress(testbed.ConfigError):
        assert survives_being_stored(testbed.load_config("edited.toml"))


def bounds(kind):
    yield from (bound for name in ("ge", "gt", "le", "lt") if isinstance(bound := getattr(kind, name, 0j), int | float))
    for inner in (*getattr(kind, "metadata", []), *get_args(kind)):
        yield from bounds(inner)


def accepted_extremes(key):
    field = FIELDS[key]
    numbers = [*bounds(field), *bounds(field.annotation), 1e-300, 1e300, -1e300]
    for value in (*numbers, *([number] for number in numbers), *choices(field.annotation), True, False, [0, 1], "x"):
        with suppress(testbed.ConfigError):
            if testbed.load_config({key: value}).radio.is_simulated:
                yield key, value


@pytest.fixture(scope="module")
def extremes():
    keys = [key for key in FIELDS if key.startswith(("seed", "radio", "sim", "frame", "code", "autoencoder.bits"))]
    return [pair for key in [*keys, "capture.kind"] for pair in accepted_extremes(key)]


def measures_or_says_why(experiment, chosen):
    with tempfile.TemporaryDirectory(dir=".") as out, suppress(testbed.TestbedError):
        config = testbed.load_config(SHORT | chosen)
        results = execute(experiment, prepare(experiment, config, {}), {}, Path(out))
        assert 0 <= results["frames_found"] <= results["frames_sent"]


@settings(max_examples=40)
@given(st.data())
def test_any_accepted_config_of_the_simulator(extremes, draws):
    chosen = draws.draw(st.lists(st.sampled_from(extremes), min_size=1, max_size=4))
    measures_or_says_why(draws.draw(st.sampled_from(["capture", "check"])), dict(chosen))


@pytest.mark.parametrize("key", ["sim.taps", "sim.amplifier_memory"])
def test_taps_of_any_size_are_scaled_unless_they_cancel(key):
    for size in (1e-300, 1e300):
        assert testbed.run("capture", SHORT | {key: [size]})["frames_found"] == 2
    with pytest.raises(testbed.ConfigError, match="cancel on every data subcarrier"):
        testbed.run("capture", SHORT | {key: [1.0] * 64})


def test_check_takes_more_transmit_channels_than_one_sounding_has_users(monkeypatch):
    monkeypatch.setattr("testbed.experiments.checking.check._FRAMES", 2)
    results = testbed.run("check", {"sim.preset": "awgn", "radio.retune": False, "radio.tx.channels": range(65)})
    assert len(results["snr_db_by_user"]) == 64


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"radio.tx.channels": range(256), "radio.rx.channels": range(256), "sim.tap_powers_db": [0] * 1024}, "rays"),
        ({"campaign.sweep": {f"key{index}": [1] for index in range(257)}}, "at most 256"),
        ({"capture.frames": 4096, "frame.fft_size": 1024}, "exceed 67108864 samples"),
    ],
    ids=["rays", "swept keys", "samples"],
)
def test_what_is_too_large_is_refused(chosen, message):
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.run("capture", SHORT | chosen)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_run_that_lacks_memory_says_so(library, monkeypatch):
    monkeypatch.setattr("testbed.experiments.capture.run", lambda _: import_module(library).empty(2**55))
    with pytest.raises(testbed.ConfigError, match="more memory than there is"):
        testbed.run("capture")
