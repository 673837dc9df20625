"""The sweep and its intervals, on synthetic links whose required SNRs are known exactly."""

import numpy as np
import pytest
from synthetic_link import SyntheticLink

CLOSE, APART = {"a": 6.6, "b": 6.7}, {"a": 6.1, "b": 7.3}


def holds(interval, value):
    return bool(interval and interval[0] <= value <= interval[1])


@pytest.mark.parametrize(
    ("link", "settings", "seeds", "widest_db"),
    [
        (SyntheticLink(CLOSE), {}, 40, 0.15),
        (SyntheticLink(APART, floor=0.003), {}, 30, 0.25),
        (SyntheticLink(APART), {"snr_db": [6, 7, 8, 9]}, 20, 1.1),
        (SyntheticLink(APART), {"snr_db": np.arange(6.5, 8.4, 0.1).tolist(), "blocks": 800}, 15, 0.3),
        (SyntheticLink(CLOSE, "frame"), {}, 30, 2.5),
        (SyntheticLink(CLOSE, "frame"), {"snr_db": [10, 16, 22, 28]}, 20, 4),
        (SyntheticLink(CLOSE, "capture"), {"blocks": 8000}, 10, 5),
    ],
    ids=["steady", "floor", "coarse", "fine", "fading frames", "coarse and fading", "fading captures"],
)
def test_intervals_of_required_snr_and_gain_cover(link, settings, seeds, widest_db):
    first, second = map(link.required_snr_db, "ab")
    runs = [link.compare(seed, **settings) for seed in range(seeds)]
    intervals = [run["a"]["required_snr_interval_db"] for run in runs]
    held = [holds(each, first) for each in intervals]
    held += [holds(run["b"]["required_snr_interval_db"], second) for run in runs]
    held += [holds(run["a"]["gain_over"]["b"]["interval_db"], second - first) for run in runs]
    assert np.mean(held) >= 0.9
    assert np.median(np.diff(list(filter(None, intervals)))) < widest_db


@pytest.mark.long
def test_more_points_on_the_same_captures_do_not_narrow_an_interval():
    """The required SNR is then the fifth deepest of 500 fades. Order statistics leave that open by about 3.9 dB."""
    link = SyntheticLink({"a": 6.6}, "capture")
    settings = {"snr_db": list(range(14, 24)), "blocks": 2000, "frames_per_capture": 1}
    intervals = [link.compare(seed, stored=True, **settings)["a"]["required_snr_interval_db"] for seed in range(12)]
    assert np.median(np.diff(list(filter(None, intervals)))) == pytest.approx(3.9, abs=0.7)


def test_the_waterfall_is_found_from_either_side():
    link = SyntheticLink({"below": -3.0, "above": 22.0})
    for name, setup in link.compare(0).items():
        assert setup["required_snr_db"] == pytest.approx(link.required_snr_db(name), abs=0.1)
        assert setup["curve"][0]["block_error_rate"] > 0.1
        assert len(setup["curve"]) < 14


def test_most_blocks_are_spent_near_the_crossing():
    setup = SyntheticLink({"a": 12.0}).compare(0)["a"]
    near = [row["blocks"] for row in setup["curve"] if abs(row["snr_db"] - setup["required_snr_db"]) < 0.3]
    assert sum(near) > 0.6 * sum(row["blocks"] for row in setup["curve"])


def test_the_climb_ends_only_at_a_point_that_is_surely_below_the_target():
    link = SyntheticLink({"a": 6.6}, "frame")
    assert all(link.compare(seed)["a"]["curve"][-1]["block_error_rate_high"] < 0.01 for seed in range(20))


def test_a_grid_that_steps_over_the_waterfall_gives_intervals_as_wide_as_itself():
    setup = SyntheticLink(APART).compare(0, snr_db=[5, 10, 15])["a"]
    assert setup["required_snr_interval_db"] == pytest.approx([5, 10], abs=0.05)
    assert setup["gain_over"]["b"]["interval_db"] == pytest.approx([-5, 5], abs=0.1)


def test_pairing_narrows_a_gain_between_like_setups():
    setup = SyntheticLink(CLOSE, "frame").compare(0)["a"]
    assert np.ptp(setup["gain_over"]["b"]["interval_db"]) < 0.8 * np.ptp(setup["required_snr_interval_db"])


def test_errors_that_rise_again_leave_the_first_crossing():
    link = SyntheticLink({"a": 6.6}, overdriven_from_db=11)
    setup = link.compare(0, snr_db=[7, 7.25, 7.5, 9, 11, 12])["a"]
    assert holds(setup["required_snr_interval_db"], link.required_snr_db("a"))


def test_a_crossing_that_the_points_may_not_enclose_has_no_interval():
    setup = SyntheticLink({"a": 6.6}).compare(0, snr_db=[6, 9], blocks=100)["a"]
    assert (6 < setup["required_snr_db"] < 9, setup["required_snr_interval_db"]) == (True, None)
