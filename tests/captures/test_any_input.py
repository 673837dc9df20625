"""A sound file gives its samples. Any other gives samples or a named error, and never part of them unannounced."""

import json
import re
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import sigmf
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import testbed
from testbed.captures.recordings.constellations import read_constellation
from testbed.captures.recordings.reader import read_recording

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

NAMES = [
    "a.npy", "a.npz", "a.mat", "4.mat", "7.mat", "a.wav", "a.csv", "a.dat", "a.sigmf-meta", "a.sigmf", "a.sigmf.gz",
    "a.sigmf.xz", "a.sigmf.zip", "a.sigmf-collection",
]  # fmt: skip
SAMPLES = np.exp(1j * np.arange(8), dtype=np.complex64)
WITH_CHECKSUM = {"a.npz", "a.sigmf.gz", "a.sigmf.xz", "a.sigmf.zip"}
KEYS = [
    f"core:{key}"
    for key in (
        "datatype", "sample_rate", "num_channels", "sha512", "offset", "trailing_bytes", "dataset", "metadata_only",
        "sample_start", "sample_count", "header_bytes", "global_index", "frequency",
    )
]  # fmt: skip
scalars = st.none() | st.booleans() | st.integers() | st.integers(-2, 9) | st.floats() | st.text(max_size=5)
values = st.recursive(
    scalars, lambda each: st.lists(each, max_size=2) | st.dictionaries(st.just("converter_bits"), each)
)
fields = st.dictionaries(st.sampled_from([*KEYS, "testbed:settings"]), values, max_size=3)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, samples = tmp_path_factory.mktemp("originals"), SAMPLES
    np.save(folder / "a.npy", samples), np.savez_compressed(folder / "a.npz", x=samples, fs=1e6)
    for name, options in {"a.mat": {}, "4.mat": {"format": "4"}, "7.mat": {"do_compression": True}}.items():
        rate = {"fs": 1e6} if name == "4.mat" else {"radio": {"fs": 1e6}}
        scipy.io.savemat(folder / name, {"x": samples} | rate, **options)
    scipy.io.wavfile.write(folder / "a.wav", 8000, samples.view(np.float32).reshape(-1, 2))
    (folder / "a.csv").write_text(
        "fs: 1 MHz\nindex,I,Q\n" + "".join(f"{n},{x.real},{x.imag}\n" for n, x in enumerate(samples))
    )
    (folder / "a.dat").write_bytes((Path(__file__).parent / "gnuradio/inline.dat").read_bytes())
    samples.tofile(folder / "a.sigmf-data")
    recording = sigmf.SigMFFile(data_file=folder / "a.sigmf-data", global_info={"core:datatype": "cf32_le"})
    recording.tofile(folder / "a.sigmf-meta")
    for compression in (None, "gz", "xz", "zip"):
        recording.archive(folder / f"a.sigmf{f'.{compression}' if compression else ''}", compression=compression)
    (folder / "a.sigmf-collection").write_text('{"collection": {"core:streams": [{"name": "a", "hash": ""}]}}')
    return folder


def samples_unless_refused(path):
    with suppress(testbed.DataError):
        points = read_constellation(path)
        assert points.ndim == 1 and points.size.bit_count() == 1 and np.isfinite(points).all()
    with suppress(testbed.DataError), warnings.catch_warnings(action="ignore", category=UserWarning):
        recording = read_recording(path)
        samples, rate = recording.samples, recording.sample_rate_hz
        assert samples.dtype == np.complex64 and samples.ndim == 2 and samples.size and np.isfinite(samples).all()
        assert rate is None or 0 < rate < np.inf
        return samples
    return None


@pytest.mark.parametrize("name", NAMES)
@in_one_folder
@given(
    changes=st.lists(
        st.tuples(st.integers(0, 1000).map(lambda n: n / 1000), st.binary(min_size=1, max_size=4)), max_size=3
    ),
    kept=st.just(2) | st.floats(0, 1),
)
@example(changes=[], kept=2)
def test_damaged_files(originals, name, changes, kept):
    # SciPy's parser can end the process on a changed byte, so MATLAB files are only cut.
    changes = [] if name.endswith(".mat") else changes
    content = bytearray((originals / name).read_bytes())
    for place, new in changes:
        start = int(place * len(content.rstrip(b"\0")))
        content[start : start + len(new)] = new
    for companion in ("a.sigmf-meta", "a.sigmf-data"):
        Path(companion).write_bytes((originals / companion).read_bytes())
    Path(name).write_bytes(content[: int(kept * len(content))])
    samples = samples_unless_refused(name)
    expected = [np.arange(10) / 16 * (1 - 0.5j) if name == "a.dat" else SAMPLES]
    if Path(name).read_bytes() == (originals / name).read_bytes():
        assert np.array_equal(samples, expected)
    # Text and GNU Radio's segments may end anywhere, so a cut does not always show.
    elif name in WITH_CHECKSUM or not (changes or name in ("a.csv", "a.dat")):
        assert samples is None or np.array_equal(samples, expected)


@pytest.mark.long
@in_one_folder
@given(fields, st.lists(fields, max_size=3) | values, st.lists(fields, max_size=2) | values)
@example({"core:sample_rate": []}, [{"core:frequency": "high"}], None)
def test_any_sigmf_metadata(described, captures, annotations):
    metadata = {"global": {"core:datatype": "ci8"} | described, "captures": captures, "annotations": annotations}
    Path("a.sigmf-meta").write_text(json.dumps(metadata)), Path("a.sigmf-data").write_bytes(bytes(range(48)))
    samples = samples_unless_refused("a.sigmf-meta")
    keys = set(re.findall(r'"(?:core|testbed):(\w+)"', json.dumps([described, captures, annotations])))
    if keys <= {"sample_rate", "metadata_only", "global_index", "frequency", "offset"}:
        assert np.array_equal(samples, [(np.arange(48.0) / 128).view(complex)])


@in_one_folder
@given(
    st.lists(st.sampled_from([*'IQ01,;\n\n\t .-+je"#()', "1e99", "nan", "label", "time_s", "setup", "fs"]), max_size=30)
)
@example(["I,Q\n", "1,0\n"])
def test_any_text(words):
    Path("a.csv").write_text(text := "".join(words))
    samples = samples_unless_refused("a.csv")
    assert samples is not None or not re.fullmatch(r"(I,Q\n)?([01],[01]\n)+", text)


@in_one_folder
@given(
    rows=st.lists(st.tuples(*[st.floats(-1e6, 1e6, width=32)] * 2), min_size=1, max_size=5),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " ."]),
    titles=st.sampled_from([[], [["I", "Q"]], [["Bench 2"], [], ["real", "imag"]]]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_any_sound_table_gives_its_numbers(rows, marks, titles, newline):
    separator, decimal = marks
    lines = [*titles, *([repr(value).replace(".", decimal) for value in row] for row in rows)]
    Path("a.csv").write_text("".join(separator.join(line) + newline for line in lines), newline="")
    assert read_recording("a.csv").samples.tolist() == [[complex(*row) for row in rows]]
