"""Sound settings are taken as given. Any others give a config or a named error, and a run a result or one."""

import re
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
import tomli_w
from hypothesis import example, given, settings
from hypothesis import strategies as st

import testbed
from testbed.commands.options import load
from testbed.config.docs import choices, example_config
from testbed.config.loading import all_settings, flatten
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
# Any of these values goes with any others.
SOUND = st.fixed_dictionaries(
    {},
    optional={
        "seed": st.integers(0, 2**31),
        "sim.preset": st.sampled_from(["awgn", "pluto-pair", "office"]),
        "sim.snr_db": st.floats(20, 60),
        "sim.converter_bits": st.integers(10, 16),
        "code.rate": st.sampled_from(["1/2", "3/4"]),
    },
)


def loads_or_says_why(loading, sound, others):
    """With no `others`, it must load. What loads can be stored."""
    try:
        config = loading()
    except testbed.ConfigError as error:
        assert others, error
        return
    dumped = config.model_dump(mode="json", exclude_none=True)
    assert others or sound.items() <= flatten(dumped).items()
    Path("stored.toml").write_text(tomli_w.dumps(dumped), "utf-8")
    assert testbed.load_config("stored.toml").seed == config.seed


@given(SOUND, st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_mapping(sound, others):
    loads_or_says_why(lambda: testbed.load_config(sound), sound, {})
    loads_or_says_why(lambda: testbed.load_config(sound | others), sound, others)


@given(SOUND, st.lists(TEXT | st.builds("{}={}".format, KEYS, VALUES | st.text("[]{}=,.'\" \n1a")), max_size=3))
def test_any_overrides(sound, others):
    typed = [f"{key}={value}" for key, value in sound.items()]
    loads_or_says_why(lambda: load(None, typed), sound, [])
    loads_or_says_why(lambda: load(None, typed + others), sound, others)


@given(st.sets(st.integers(0, EXAMPLE.count("\n# ")), max_size=9), st.integers(0, len(EXAMPLE)), st.binary(max_size=3))
@example(set(), 0, b"")
def test_any_edit_of_the_example_file(uncommented, place, typed):
    first, *rest = EXAMPLE.encode().split(b"\n# ")
    edited = first + b"".join(b"\n" + b"# " * (index not in uncommented) + part for index, part in enumerate(rest))
    Path("edited.toml").write_bytes(edited[:place] + typed + edited[place:])
    # Some lines are prose, and a setting without a default is listed without a value.
    is_unfinished = not all(re.match(rb"$|#|\[|\w+ = .", line) for line in edited.splitlines())
    loads_or_says_why(lambda: testbed.load_config("edited.toml"), {}, typed or is_unfinished)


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


def measure(experiment, chosen):
    with tempfile.TemporaryDirectory(dir=".") as out:
        return execute(experiment, prepare(experiment, testbed.load_config(SHORT | chosen), {}), {}, Path(out))


@pytest.mark.long
def test_any_accepted_config_of_the_simulator(extremes):
    measured = []

    @settings(max_examples=40)
    @given(st.sampled_from(["capture", "check"]), st.lists(st.sampled_from(extremes), min_size=1, max_size=4))
    def measures_or_says_why(experiment, chosen):
        measured.append(False)
        with suppress(testbed.TestbedError):
            results = measure(experiment, dict(chosen))
            assert 0 <= results["frames_found"] <= results["frames_sent"]
            measured[-1] = True

    measures_or_says_why()
    assert sum(measured) > len(measured) / 4


@settings(max_examples=10)
@given(SOUND)
def test_any_sound_config_finds_every_frame(sound):
    assert measure("capture", sound)["frames_found"] == 2


@pytest.mark.parametrize("key", ["sim.taps", "sim.amplifier_memory"])
def test_taps_of_any_size_are_scaled_unless_they_cancel(key):
    for size in (1e-300, 1e300):
        assert testbed.run("capture", SHORT | {key: [size]})["frames_found"] == 2
    with pytest.raises(testbed.ConfigError, match="cancel on every data subcarrier"):
        testbed.run("capture", SHORT | {key: [1.0] * 64})


@pytest.mark.long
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
