from pathlib import Path

import pytest
from helpers import ROOT

import testbed
from testbed.config.docs import example_config
from testbed.config.loading import all_settings, parse_override


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sim.snr": 3}, r"sim.snr: is not a setting. Did you mean sim.snr_db\?"),
        ({"traning.setup": "rl"}, r"Did you mean training.setup\?"),
        ({"bits_per_symbol": 4}, r"Did you mean autoencoder.bits_per_symbol\?"),
        ({"radio.tx.gain": 4}, r"radio.tx.gain: .* Did you mean radio.tx.gain_db\?"),
        ({"sim.snr_db": "loud"}, "sim.snr_db = 'loud': should be a valid number"),
        ({"seed": True}, "seed = True"),
        ({"sim.snr_db": float("nan")}, "sim.snr_db"),
        ({"sim.preset": "ofice"}, "sim.preset = 'ofice'.*'office'"),
        ({"sim": 3}, "sim.*is a section"),
        ({"autoencoder.bits_per_symbol": 9}, "less than or equal to 8"),
        ({"frame.payload_symbols": 3}, "frame.payload_symbols = 3 cannot hold a codeword.*raise it to 7"),
        ({"frame.prefix": 40}, "more than half"),
        ({"sim.doppler_hz": 5}, "need a fading channel"),
        ({"sim.taps": [1], "sim.channel": "epa"}, "remove one"),
        ({"sim.snr_db": 1, "SIM": {"snr_db": 2}}, "set twice"),
        ({"compare.setups": ["rl", "RL"]}, "twice"),
        ({"radio.rx": [{}] * 257}, "radio.rx has over 256 channels"),
        ({"compare.blocks": "2000"}, "compare.blocks = '2000': should be a valid integer"),
        ({"capture.count": 10**30}, "capture.count is a whole number of over 64 bits"),
        ({"sim.response_file": "caf\udce9.npz"}, "sim.response_file holds .* not UTF-8"),
        ({"link.key_file": "a\0b"}, "link.key_file holds a NUL"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings, message):
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.load_config(settings)


@pytest.mark.parametrize(
    ("experiment", "settings", "message"),
    [
        ("train", {"training.setup": "wgna"}, "training.setup.*Did you mean 'wgan'"),
        ("compare", {"compare.setups": ["rl", "qam-cis"]}, "Did you mean 'qam-csi'"),
        ("train", {"training.device": "cuda:99"}, "training.device"),
        ("onebit", {"onebit.pilot_symbols": 10}, "multiples of the 4 users"),
        ("demo", {"onebit.methods": ["magic"]}, "onebit.methods"),
    ],
)
def test_an_impossible_run_is_refused_before_any_work(experiment, settings, message):
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.run(experiment, settings)
    assert not list(Path().iterdir())


def test_a_file_reads_the_same_however_it_was_saved():
    Path("clean.toml").write_text('[sim]\npreset = "awgn"\nsnr_db = 7.0\n')
    Path("typed.toml").write_bytes(b'\xef\xbb\xbf\r\n[SIM]\r\n Preset = "AWGN" \r\n\r\nSNR_dB = 7')
    assert testbed.load_config("typed.toml").model_dump() == testbed.load_config("clean.toml").model_dump()


UNREADABLE = {
    r"bad\.toml.*end of document": b"[sim",
    r"bad\.toml.*saved as UTF-8": "seed = 1".encode("utf-16"),
    r"bad\.toml.*recursion": b"a = " + b"[" * 9999,
    r"bad\.toml.*over 1048576 bytes": b"#" * 2**21,
    "line 2, column 7": "\r\nseed =\N{NO-BREAK SPACE}1".encode(),
    "Invalid value.*line 1, column 14": "sim.preset = “awgn”".encode(),
    "seed has lists nested": b"seed = " + b"[" * 20 + b"]" * 20,
    "seed is a whole number of over": b"seed = 0x" + b"f" * 9999,
    "unknown user": b'link.key_file = "~nobody-at-all/key"',
}


@pytest.mark.parametrize("message", UNREADABLE)
def test_an_unreadable_file_is_refused_with_the_cause(message):
    Path("bad.toml").write_bytes(UNREADABLE[message])
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.load_config("bad.toml")


def test_a_preset_gives_defaults_that_keys_and_later_presets_replace():
    office = testbed.load_config({"sim.dc_db": "off"})
    assert (office.sim.dc_db, office.sim.clock_offset_ppm, office.sim.channel) == ("off", 50, "taps")
    epa = testbed.load_config(office, {"sim.preset": "epa"})
    assert (epa.sim.clock_offset_ppm, epa.sim.channel, epa.radio.sample_rate_hz) == (0, "epa", 20e6)


@pytest.mark.parametrize(
    ("text", "value"),
    [("k=3", 3), ("k=awgn", "awgn"), ('k="3"', "3"), ("k=[1, 2]", [1, 2]), ("k=[qam, rl]", ["qam", "rl"])],
)
def test_overrides_are_toml_with_optional_quotes(text, value):
    assert parse_override(text) == ("k", value)


def test_the_example_file_is_current_and_sets_nothing_but_defaults():
    assert (ROOT / "config.toml").read_text() == example_config(testbed.load_config()), "run `make docs`"
    assert testbed.load_config(ROOT / "config.toml").model_dump() == testbed.load_config().model_dump()
    assert all(field.description for _, field in all_settings())


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.name)
def test_example_configs_are_valid(path):
    assert testbed.load_config(path).given
