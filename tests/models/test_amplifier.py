"""The amplifier's twin, the predistorter and the drive search, against amplifiers that are given by formula."""

import copy

import numpy as np
import pytest
import torch
from helpers import db, frames, noise, power
from scipy import signal

import testbed
from testbed.models.amplifier.drive_search import SHAPED, DriveSearch, EmissionLimit, Probe
from testbed.models.amplifier.peak_reduction import ClippingAndFiltering
from testbed.models.amplifier.predistortion import PredistortingShaper
from testbed.models.amplifier.twin import AmplifierTwin
from testbed.models.transceiver.modulator import Modulator
from testbed.radio.waveform.emissions import papr_db
from testbed.radio.waveform.framing import waveform_of

WIDE = testbed.FrameFormat(oversampling=4)


def saleh(sent):
    """A travelling-wave tube behind a filter, unlike the simulator's curve. Its output peaks at an input of 0.6."""
    inputs = signal.lfilter([1, -0.08j, 0.03], 1, sent.ravel()).reshape(sent.shape)
    level = np.abs(inputs / 0.6) ** 2
    return (inputs / (1 + level) * np.exp(0.6j * level / (1 + level))).astype(np.complex64)


def aclr_db(samples):
    frequencies, density = signal.welch(samples.ravel(), fs=256, nperseg=1024, return_onesided=False, detrend=False)
    own, *others = (density[np.abs(frequencies - at) < 26.5].sum() for at in (0, -64, 64))
    return db(own / max(others))


def plain(seed, count=6):
    return waveform_of(frames(count=count, seed=seed, frame=WIDE, drive_db=-2.0)).reshape(count, -1)


def fitted(twin, sent):
    """To a capture with gain, noise and phase noise."""
    rng = np.random.default_rng(0)
    wander = np.exp(1j * np.cumsum(rng.normal(0, 0.005, sent.shape), axis=1))
    received = (3 * saleh(sent) * wander + 1e-3 * noise(rng, *sent.shape)).astype(np.complex64)
    twin.fit(torch.tensor(sent), torch.tensor(received))
    return twin


@pytest.fixture(scope="module")
def twin():
    return fitted(AmplifierTwin(), plain(0))


@pytest.mark.long
def test_the_twin_predicts_other_frames_and_their_regrowth(twin):
    sent = plain(1) * 0.8
    predicted, truth = twin(torch.tensor(sent)).numpy(), saleh(sent)
    gain = np.vdot(predicted, truth) / np.vdot(predicted, predicted)
    assert db(power(gain * predicted - truth) / power(truth)) < -42
    assert aclr_db(predicted) == pytest.approx(aclr_db(truth), abs=0.3)


@pytest.mark.long
def test_predistortion_linearises_the_amplifier_at_any_drive_and_gains_from_closing_the_loop(twin):
    shaper = PredistortingShaper(ClippingAndFiltering(WIDE), WIDE).requires_grad_(False)
    modulator = Modulator(None, lambda x, backoff_db: shaper(torch.tensor(x), backoff_db).numpy(), WIDE, 4)

    def sent(drive_db, seed):
        return modulator.request(count=4, seed=seed, frame=WIDE, drive_db=drive_db).samples.reshape(4, -1)

    shaper.linearise(twin, unshaped := torch.tensor(plain(2, 2) / 0.2)[:, None])
    open_loop_db = aclr_db(saleh(sent(-2.0, 3)))
    shaper.linearise(fitted(copy.deepcopy(twin), sent(-2.0, 4)), unshaped)
    assert aclr_db(saleh(plain(3))) + 15 < open_loop_db < aclr_db(saleh(sent(-2.0, 3))) - 3
    assert aclr_db(saleh(weak := sent(-8.0, 3))) > 55
    assert db(power(weak) * 35 / 33) == pytest.approx(-20, abs=0.02)


def test_clipping_and_filtering_cuts_peaks_and_adds_nothing_next_door():
    with torch.no_grad():
        reduced = ClippingAndFiltering(WIDE)(torch.tensor(plain(0) / 0.2)).numpy()
    assert papr_db(reduced, WIDE) < 5.2
    assert aclr_db(reduced) > 65


def searched(aclr_of, margin_of=lambda drive: drive, cap=0.0, papr=10.0, noisy=False, **options):
    limit = EmissionLimit(45, WIDE, cap)
    search = DriveSearch(limit, limit.first_drive_db, (0.1, 0.5), **options)
    while (drive := search.next_drive_db()) is not None:
        search.probes.append(
            Probe(drive, aclr_of(drive), aclr_of(drive) - 45, noisy, 12 - papr - drive, margin_of(drive))
        )
    return search


@pytest.mark.parametrize("fall", [1.5, 4, 7])
@pytest.mark.parametrize("best", [-10, -3, 1.5])
def test_the_search_comes_from_below_and_hardly_oversteps(fall, best):
    search = searched(lambda drive: min(55, 45 + fall * (best - drive)))
    assert best - 0.5 / fall - 0.05 <= search.best.drive_db <= best
    assert min(each.aclr_db for each in search.probes) > 45 - 0.02 * fall
    assert search.bound == "emissions"


@pytest.mark.parametrize("fall", [15, 30])
@pytest.mark.parametrize("wall", np.arange(-3, -2.5, 0.05).round(2))
def test_no_probe_breaks_the_limit_at_the_wall_behind_a_predistorter(fall, wall):
    """The leakage of clipped peaks rises out of a floor at 52 dB."""
    search = searched(lambda drive: -db(10**-5.2 + 10 ** (fall * (drive - wall) / 10 - 4.5)), stride=SHAPED)
    assert min(each.aclr_db for each in search.probes) > 45
    assert search.best.drive_db > wall - 0.15


def test_an_amplifier_that_compresses_at_the_first_probe_is_backed_off():
    search = searched(lambda drive: 45 - 2 * (drive + 18))
    assert -18.3 < search.best.drive_db <= -18
    assert max(each.drive_db for each in search.probes) == -12


@pytest.mark.parametrize(
    ("options", "drive", "bound"),
    [
        ({}, 2, "converter"),
        ({"cap": -15.0}, -3.1, "radio host"),
        ({"margin_of": lambda drive: -abs(drive + 4)}, -4, "distortion"),
    ],
)
def test_other_things_than_emissions_end_the_search(options, drive, bound):
    search = searched(lambda _: 59.1, **options)
    assert (search.best.drive_db, search.bound) == (pytest.approx(drive, abs=0.01), bound)


@pytest.mark.parametrize(("aclr_of", "noisy"), [(lambda _: 25, False), (lambda drive: 35 + drive, True)])
def test_what_is_never_seen_within_the_limit_never_passes_the_usual_power(aclr_of, noisy):
    search = searched(aclr_of, noisy=noisy)
    assert search.best is None
    assert max(each.drive_db for each in search.probes) <= 0


def test_an_aclr_that_rises_out_of_the_noise_is_followed_to_the_real_edge():
    search = searched(lambda drive: min(45 + (drive + 11.6), 45 + 3 * (1 - drive)), noisy=True)
    assert 0.8 < search.best.drive_db <= 1


def test_a_floor_just_within_the_limit_does_not_end_the_search_below_the_expected_drive():
    search = searched(lambda _: 45.4, expected_db=-9.0)
    assert search.best.drive_db == pytest.approx(-9, abs=0.25)


def test_a_chance_dip_far_below_the_drive_of_plain_frames_is_no_edge():
    limit = EmissionLimit(45, WIDE, plain_drive_db=-1.0)
    probes = [Probe(drive, 45 + room, room, True, 10.0) for drive, room in ((-12.0, 1.5), (-11.5, 0.8))]
    assert DriveSearch(limit, -12.0, (0.7, 2.0), probes=probes).next_drive_db() == -9.5
