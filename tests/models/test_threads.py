"""Calls use one thread, and leave the caller's settings as they were."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import testbed
from testbed.experiments import capture
from testbed.models.threads import limited_threads
from testbed.report import page


def counts():
    return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")}


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    # Set from a thread that then ends, since threadpoolctl lets only one living thread change the limit.
    with ThreadPoolExecutor(1) as pool:
        limits = pool.submit(threadpool_limits, 3, "blas").result()
    assert counts() == {3}
    yield
    with limits:
        torch.set_num_threads(before)


def test_the_limit_nests_and_is_lifted_after_an_error(three_threads):
    with pytest.raises(KeyError), limited_threads():
        assert counts() == {1}
        with limited_threads(2), limited_threads():
            assert counts() == {2}
        assert counts() == {1}
        raise KeyError
    assert counts() == {3}


def test_a_run_has_one_thread_unless_the_user_says_otherwise(three_threads, monkeypatch):
    seen, run = [], capture.run
    monkeypatch.setattr(capture, "run", lambda bench: seen.append(counts()) or run(bench))
    monkeypatch.setattr(page, "write_report", lambda *_: None)
    monkeypatch.setattr("testbed.campaign.running.write_report", lambda *_: None)
    settings = {"capture.count": 1, "capture.frames": 1, "campaign.experiment": "capture", "campaign.threads": 2}
    testbed.run("capture", settings)
    testbed.run("campaign", settings)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    testbed.run("capture", settings)
    assert [*seen, counts()] == [{1}, {2}, {3}, {3}]


def test_calls_that_overlap_in_two_python_threads_leave_no_limit(three_threads):
    entered, first_has_ended = threading.Event(), threading.Event()

    def second():
        with limited_threads():
            inside = counts()
            entered.set()
            first_has_ended.wait(30)
        return inside, counts()

    with ThreadPoolExecutor(1) as pool:
        with limited_threads():
            future = pool.submit(second)
            assert entered.wait(30)
        first_has_ended.set()
        assert future.result() == ({1}, {3})
    assert counts() == {3}


@pytest.mark.long
def test_torch_is_limited_when_a_call_is_the_first_to_import_it():
    script = """
import os, sys
environment = dict(os.environ)
from testbed.models.threads import limited_threads
with limited_threads(5):
    assert "torch" not in sys.modules
    import torch
    inside = torch.get_num_threads()
print(inside, torch.get_num_threads(), {k for k in os.environ.keys() ^ environment.keys() if "THREADS" in k} or "")
assert not any("testbed" in type(finder).__module__ for finder in sys.meta_path)
"""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == ["5", "1"]
