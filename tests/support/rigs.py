"""Fixtures for emulated rigs."""

import gc
import os

import pytest
from emulators import pluto, usrp
from emulators.usrp_profiles import PROFILES
from emulators.world import World


def skip_or_fail(reason):
    """Where the drivers are known to be installed, a skip would hide a fault."""
    (pytest.fail if os.environ.get("TESTBED_REQUIRE_DRIVERS") else pytest.skip)(reason)


def radio_config(tx, rx, **settings):
    return {"radio.center_frequency_hz": 2.4e9, "radio.tx": tx, "radio.rx": rx} | settings


def transmitter(unit, **settings):
    return {
        "backend": "pluto" if isinstance(unit, pluto.EmulatedPluto) else "usrp",
        "address": unit.address,
        "gain_db": unit.nominal_tx_gain_db,
    } | settings


def receiver(unit, **settings):
    return transmitter(unit, gain_db=30, settle_samples=500) | settings


@pytest.fixture
def world(request):
    world = World(**getattr(request, "param", {}))
    yield world
    world.close()


@pytest.fixture
def new_pluto(world):
    try:
        import adi  # noqa: F401
    except (ImportError, AttributeError, OSError) as error:
        skip_or_fail(f"needs libiio 0.x and pyadi-iio ({error})")
    # Closing a Pluto collects garbage, which takes long among all that earlier tests have loaded.
    gc.freeze()
    yield lambda **options: pluto.EmulatedPluto(world, **options)
    gc.unfreeze()


@pytest.fixture
def plutos(new_pluto):
    tx, rx = new_pluto(), new_pluto()
    return tx, rx, radio_config(transmitter(tx), receiver(rx), **{"radio.retune": False})


@pytest.fixture(scope="session")
def usrp_module(tmp_path_factory):
    if reason := usrp.why_unavailable():
        skip_or_fail(reason)
    usrp.build_module(tmp_path_factory.mktemp("uhd"))


@pytest.fixture
def new_usrp(world, usrp_module):
    return lambda **options: usrp.EmulatedUsrp(world, **options)


@pytest.fixture
def new_unit(request):
    """Makes a USRP of the model named, or a Pluto with the firmware named."""

    def new_unit(kind):
        if kind in PROFILES:
            return request.getfixturevalue("new_usrp")(model=kind)
        return request.getfixturevalue("new_pluto")(firmware=kind)

    return new_unit


@pytest.fixture(params=["pluto", "usrp"])
def pair(request):
    """Two separate units of each kind: the transmitter, the receiver, and their config."""
    new = request.getfixturevalue(f"new_{request.param}")
    tx, rx = new(), new()
    return tx, rx, radio_config(transmitter(tx), receiver(rx))
