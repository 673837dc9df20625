"""Every command and code block of the manual runs, in its page's order, at small sizes and on emulated radios."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT
from reader import Reader, blocks, commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "examples").glob("*.toml"))

CANNOT_RUN = {
    r"sudo apt |conda |pip install |make radio-host": "installs, which .ci/run has done its own way",
    r"make bench-gpu": "needs a GPU",
    r"make test|\.venv/bin/pytest ": "is this suite",
    r"uhd_images_downloader": "downloads firmware",
    r"ssh ": "needs an SSH server",
    r"#!.*\n#SBATCH ": "is a job, which needs Slurm and SSH",
}
# The Makefile installs, and then runs this.
SAME_AS = {"make demo": "testbed demo"}


def can_run(text):
    return not any(re.match(pattern, text) for pattern in CANNOT_RUN)


@pytest.fixture
def reader(request, monkeypatch):
    shutil.copytree(ROOT / "examples", "checkout/examples")
    shutil.copy(ROOT / "config.toml", "checkout")
    monkeypatch.chdir("checkout")
    with Reader(request.getfixturevalue) as reader:
        yield reader


@pytest.mark.long
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_page_runs_as_written(page, reader):
    for language, content in blocks(page.read_text()):
        assert language in ("sh", "toml", "python", "text")
        if language == "toml":
            reader.save(content)
        elif language == "python":
            reader.run_code(content)
        elif language == "sh":
            for line in filter(can_run, [content] if content.startswith("#!") else commands(content)):
                print(f"$ {line}")
                reader.type(SAME_AS.get(line.partition("#")[0].strip(), line))


@pytest.mark.long
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_config_runs(example, reader):
    """With the command in its opening comment, unless a page has the same; or else with `check`."""
    own = re.findall(r"^# +(testbed .*)", example.read_text(), re.MULTILINE)
    for line in own or [f"testbed check -c examples/{example.name}"]:
        if not any(f"{line}\n" in content for page in PAGES for _, content in blocks(page.read_text())):
            reader.type(line)


def test_a_command_that_fails_or_names_a_foreign_device_is_noticed(reader):
    with pytest.raises(AssertionError, match="exit status"):
        reader.type("testbed check --set sim.snr_db=-5")
    Path("other.toml").write_text('link.connect = "127.0.0.1:9"')
    with pytest.raises(AssertionError):
        reader.type("testbed check -c other.toml")
