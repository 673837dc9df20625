import os

# Tests run side by side, so threads within each would only fight for the cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import settings
from rigs import new_pluto, new_unit, new_usrp, pair, usrp_module, world  # noqa: F401

from testbed.config.plugins import load_plugins
from testbed.models.autoencoder.setups import BUILT_IN, SETUPS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--radio-config",
        type=os.path.abspath,
        help="Run the contract tests on these radios. They will transmit.",
    )


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="session")
def data():
    """The public recordings, which are kept beside the checkout and not in it."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public recordings are not in {folder}")
    return folder


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _own_setups_are_forgotten():
    yield
    for name in SETUPS.keys() - BUILT_IN:
        del SETUPS[name]
    load_plugins([])


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes longer than most small runs do."""
    monkeypatch.setattr("testbed.report.page.write_report", lambda *_: None)
