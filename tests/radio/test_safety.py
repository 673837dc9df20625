"""What holds for both kinds of real radio, through their vendors' libraries."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomli_w
from emulators.world import eventually
from helpers import COMMAND, TINY, cli, frames
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.radio import guard
from testbed.radio.interrupts import uninterrupted
from testbed.radio.waveform.receiver import receive


def write_config(config):
    Path("config.toml").write_text(
        tomli_w.dumps(testbed.load_config(config).model_dump(mode="json", exclude_none=True))
    )


def test_silent_between_measurements_and_never_above_the_configured_gain(pair):
    tx, rx, config = pair
    # Between two steps, where the device itself would round up.
    config["radio.tx"]["gain_db"] += 0.2
    with testbed.open_station(config) as station:
        assert eventually(lambda: tx.is_silent and rx.is_silent)
        for backoff_db in (0.0, 3.01):
            gain_db = station.measure(frames(count=2, gain_backoff_db=backoff_db)).settings.transmitters[0]["gain_db"][
                0
            ]
            assert 0 <= config["radio.tx"]["gain_db"] - backoff_db - gain_db < 0.25
            assert eventually(lambda: tx.is_silent)
    assert tx.highest_gain_db <= config["radio.tx"]["gain_db"]
    assert eventually(lambda: not tx.server.is_in_use and not rx.server.is_in_use, timeout_s=10)
    with pytest.raises(testbed.RadioError, match="is closed"):
        station.measure(frames(count=2))


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_silent_after_an_exception_in_mid_measurement(pair, error):
    tx, _, config = pair

    def fail(*_):
        assert eventually(lambda: tx.is_radiating)
        raise error

    with testbed.open_station(config) as station:
        station.receiver.record = fail
        with pytest.raises(error):
            station.measure(frames(count=2))
        assert eventually(lambda: tx.is_silent)


@pytest.mark.long
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda number: number.name
)
def test_silent_after_a_signal(pair, number, world):
    tx, _, config = pair
    write_config(config | {"capture.count": 10000})
    hear, signalled = world.hear, []

    def signal_while_transmitting(*arguments):
        samples = hear(*arguments)
        if list(Path().glob("run/captures/*-meta")) and not signalled:
            signalled.append(tx.is_radiating)
            os.killpg(process.pid, number)
        return samples

    world.hear = signal_while_transmitting
    # A test runner in the background ignores Ctrl-C, and its children would too.
    process = subprocess.Popen(
        [*COMMAND, "capture", "--out", "run"],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    _, errors = process.communicate(timeout=120)
    assert signalled == [True]
    assert process.returncode in (128 + number, -signal.SIGKILL)
    assert b"Traceback" not in errors
    assert (b"Silenced the" in errors) == (number == signal.SIGKILL)
    assert eventually(lambda: tx.is_silent)
    assert all(testbed.read_capture(path) for path in Path().glob("run/captures/*-meta"))


# Signals reach only the main thread, and a crash runs no handler at all.
DIES_WHILE_SENDING = """
import os, signal, threading, testbed

def measure():
    with testbed.open_station(testbed.load_config("config.toml")) as station:
        station.receiver.record = lambda *_: (input(), os.kill(os.getpid(), signal.SIGTERM), input())
        station.measure(testbed.CodedFrames(constellation=testbed.qam(2), count=2))

(thread := threading.Thread(target=measure)).start()
thread.join()
"""


@pytest.mark.long
def test_a_program_that_dies_is_silenced_before_its_successor_sends(new_pluto):
    tx = new_pluto()
    write_config(config := radio_config(transmitter(tx), receiver(tx)))
    with subprocess.Popen([sys.executable, "-c", DIES_WHILE_SENDING], stdin=subprocess.PIPE, bufsize=0) as process:
        assert eventually(lambda: tx.is_radiating and tx.highest_gain_db == tx.nominal_tx_gain_db)
        process.stdin.write(b"\n")
        assert process.wait(timeout=60) == -signal.SIGTERM
    assert eventually(lambda: tx.is_silent or Path(guard._turn_at(tx.address).lock_file).exists())
    with testbed.open_station(config):
        commands = len(tx.log)
        time.sleep(2)
        assert (len(tx.log), tx.is_silent) == (commands, True)


def test_off_silences_what_another_program_left_on(new_pluto):
    tx = new_pluto()
    write_config(radio_config(transmitter(tx), receiver(tx)))
    assert not tx.is_silent
    assert "Silenced" in cli("off").stdout
    assert tx.is_silent


def test_a_second_ctrl_c_waits_until_the_transmitter_is_off():
    earlier, steps = signal.signal(signal.SIGINT, signal.default_int_handler), []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        steps.append("finished")
    signal.signal(signal.SIGINT, earlier)
    assert steps == ["finished"]


def test_off_silences_the_rest_when_one_device_is_gone(pair):
    tx, rx, config = pair
    write_config(config)
    tx.server.unplug()
    done = cli("off")
    assert done.returncode == 1
    assert tx.address in done.stderr
    assert "Silenced the" in done.stderr
    assert rx.is_silent


@pytest.mark.parametrize("fault", ["overflow", "gap", "underflow"])
def test_a_broken_capture_is_made_again_and_counted(pair, fault):
    _, rx, config = pair
    request = frames(count=20)
    with testbed.open_station(config | {"radio.retune": False}) as station:
        rx.faults.extend([fault] * 2)
        capture = station.measure(request)
        assert capture.settings.discarded == {fault: 2}
        assert receive(capture.samples, request).indices.size == 20

        rx.faults.extend([fault] * 4)
        with pytest.raises(testbed.RadioError, match=rf"{fault} \(4\). Lower radio.sample_rate_hz"):
            station.measure(request)
        assert station.measure(request).settings.discarded == {}


@pytest.mark.long
def test_a_clipped_capture_is_never_used(pair):
    _, _, config = pair
    config["radio.rx"]["gain_db"] = 55
    with pytest.raises(testbed.RadioError, match=r"clipping \(4\). Lower radio.rx.gain_db"):
        testbed.run("capture", config, out="run")
    assert not Path("run/captures").exists()
    assert list(testbed.run("check", config)["problems"]) == ["receiver overdriven"]


def test_an_unplugged_device_is_named_and_earlier_captures_stay(pair):
    tx, rx, config = pair
    rx.faults.extend([None, None, None, "unplug"])
    with pytest.raises(testbed.RadioError, match=f"Lost the .* at {rx.address}"):
        testbed.run("capture", config, out="run")
    assert len([testbed.read_capture(path) for path in Path().glob("run/captures/*-meta")]) == 2
    assert eventually(lambda: tx.is_silent)
    with pytest.raises(
        testbed.RadioError, match=r"Cannot (connect to|open) the .*(refused|no such device).*Check the cable"
    ):
        testbed.run("capture", config)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"radio.center_frequency_hz": 7e9},
            r"radio.center_frequency_hz = 7e\+09 is outside the range of the .* to (3.8|6.016)e\+09",
        ),
        ({"radio.sample_rate_hz": 1e4}, "radio.sample_rate_hz = 10000 is outside"),
        ({"radio.tx.gain_db": 95}, "radio.tx.gain_db = 95 is outside"),
        ({"radio.rx.gain_db": 90}, "radio.rx.gain_db = 90 is outside"),
        ({"radio.rx.bandwidth_hz": 1e9}, "radio.rx.bandwidth_hz"),
        ({"radio.rx.antenna": "roof"}, "(?i)radio.rx.antenna = 'roof' is not among .*(A_BALANCED|RX2)"),
    ],
)
def test_a_value_out_of_range_is_refused_with_the_range(pair, settings, message):
    tx, _, config = pair
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.run("capture", testbed.load_config(config, settings))
    assert eventually(lambda: tx.is_silent)


@pytest.mark.long
def test_every_experiment_runs_on_two_units_50_ppm_apart(pair):
    tx, rx, config = pair
    config["radio.rx"]["gain_db"] = "auto"
    rx.faults.extend([None] * 3 + ["overflow"])
    check = testbed.run("check", config)
    assert check["ok"]
    assert check["frames_found"] >= 0.99 * check["frames_sent"]
    assert check["cfo_hz"] == pytest.approx(120e3, abs=300)
    assert check["level_dbfs"][0] == pytest.approx(-20, abs=2)
    assert "Captures thrown away" in Path(check["folder"], "report.html").read_text()
    for setup in ("rl", "wgan"):
        assert (
            testbed.run("train", config | TINY | {"training.setup": setup, "training.tx_learning_rate": 0.01})["bmi"]
            > 2.1
        )
    assert testbed.run("onebit", config | TINY)["nmse_db"]["blmmse"] < -12
    assert eventually(lambda: tx.is_silent)


@pytest.mark.parametrize("kind", ["N210", "X310", "v0.29"])
@pytest.mark.long
def test_the_experiments_run_on_the_other_models_and_the_old_firmware(new_unit, kind):
    tx, rx = new_unit(kind), new_unit(kind)
    config = radio_config(transmitter(tx), receiver(rx, gain_db="auto")) | TINY
    config |= {"onebit.methods": ["blmmse"], "training.setup": "rl", "training.tx_learning_rate": 0.01}
    check, train, onebit = (testbed.run(name, config) for name in ("check", "train", "onebit"))
    assert check["ok"]
    assert train["bmi"] > 2.1
    assert onebit["nmse_db"]["blmmse"] < -12
    assert [each["discarded_captures"] for each in (check, train, onebit)] == [{}] * 3


@pytest.mark.long
def test_the_demo_never_keys_a_radio(pair):
    tx, _, config = pair
    testbed.run(
        "demo",
        config | TINY | {"compare.setups": ["qam"], "compare.snr_db": [9], "onebit.methods": ["bussgang-ls"]},
    )
    assert tx.highest_gain_db < -1000


@pytest.mark.parametrize(
    ("backend", "address", "module", "remedy"),
    [
        ("pluto", "ip:127.0.0.1:1", "adi", "apt install libiio0.*pip install pyadi-iio"),
        ("usrp", "type=emulated", "uhd", "conda install -c conda-forge uhd"),
    ],
)
@pytest.mark.parametrize("failure", ["ImportError", "AttributeError", "OSError"])
def test_a_missing_driver_gives_its_install_command(backend, address, module, remedy, failure, tmp_path, monkeypatch):
    Path(f"{module}.py").write_text(f"raise {failure}('broken')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, module, raising=False)
    side = {"backend": backend, "address": address, "gain_db": 0}
    with pytest.raises(testbed.RadioError, match=remedy):
        testbed.run("check", {"radio": {"center_frequency_hz": 2.4e9, "tx": side, "rx": side}})


PLUTO = {"backend": "pluto", "address": "ip:127.0.0.1:1", "gain_db": -30}
USRP = {"backend": "usrp", "address": "type=emulated", "gain_db": 30}


@pytest.mark.parametrize(
    ("radio", "message"),
    [
        ({"tx": PLUTO | {"address": None}}, "radio.tx: a pluto needs an explicit address"),
        ({"rx": PLUTO | {"address": "ip:"}}, "radio.rx: a pluto needs an explicit address"),
        ({"rx": USRP | {"address": ""}}, "a usrp needs an explicit address"),
        ({"tx": PLUTO | {"gain_db": None}}, "needs an explicit gain_db"),
        ({"tx": PLUTO | {"gain_db": "auto"}}, "radio.tx.gain_db"),
        ({"center_frequency_hz": None}, "needs an explicit radio.center_frequency_hz"),
        ({"rx": {}}, "cannot hear each other"),
        ({"tx": PLUTO | {"clock_source": "external"}}, "a USRP's setting"),
        ({"tx": PLUTO | {"gain_db": [-30, -30]}}, "2 values for 1 channels"),
        ({"tx": [PLUTO, PLUTO]}, "each device once"),
        ({"tx": [PLUTO | {"adress": ""}]}, r"Did you mean radio.tx.address\?"),
        ({"rx": [PLUTO, USRP]}, "one 10 MHz and PPS"),
    ],
)
def test_an_unsafe_or_impossible_rig_is_refused(radio, message):
    radio = {
        key: value
        for key, value in ({"center_frequency_hz": 2.4e9, "tx": PLUTO, "rx": PLUTO} | radio).items()
        if value is not None
    }
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.load_config({"radio": radio})
