"""What a user installs holds everything, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, cli

from testbed.radio.waveform.compiled import compiled

INSTALLED_AS = {"testbed": "testbed"} | {name: f"testbed/{name}" for name in ("captures", "models", "radio")}


@pytest.mark.long
def test_the_wheel_holds_every_source_file_and_runs_beside_a_users_own_modules():
    # Built from a copy, since setuptools would pack whatever an earlier build left in the checkout.
    for folder in INSTALLED_AS:
        shutil.copytree(ROOT / folder, f"source/{folder}", symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "./source"], check=True)
    expected = {
        f"{package}{parent.removeprefix(f'source/{folder}')}/{name}"
        for folder, package in INSTALLED_AS.items()
        for parent, _, names in os.walk(f"source/{folder}")
        for name in names
    }
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall("site")

    shutil.copytree(ROOT / "tests/stored/v1", "lab/run")
    for name in ("models.py", "radio.py", "captures/__init__.py"):
        Path("lab", name).parent.mkdir(exist_ok=True)
        Path("lab", name).write_text("raise SystemExit('shadowed')")
    installed = {"cwd": "lab", "env": os.environ | {"PYTHONPATH": str(Path("site").absolute())}}
    script = "import testbed.radio, testbed.models; print(testbed.radio.__file__, testbed.models.__file__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, **installed).count("/site/testbed/") == 2
    for command in (["init"], ["report", "run"]):
        assert (done := cli(*command, **installed)).returncode == 0, done.stderr


def test_a_loop_is_compiled_where_no_cache_can_be_kept():
    """Numba finds no place for a function without a file, as in a read-only installation with a read-only home."""
    assert compiled(eval("lambda value: value + 1"))(1) == 2
