import io
import json
import os
import struct
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import sigmf
from helpers import frames, measure

import testbed
from testbed.captures.recordings import contents
from testbed.captures.recordings import recording as recording_module
from testbed.captures.recordings.arrays import read_arrays
from testbed.captures.recordings.reader import read_recording

PARTS = np.array([[16384, -8192], [-32768, 4096], [0, 2048], [1024, -1024]], "<i2")
VALUES = np.array([[0.5 - 0.25j, -1 + 0.125j, 0.0625j, 0.03125 - 0.03125j]], np.complex64)
DATATYPES = [
    f"{form}{part}{order}"
    for form in "cr"
    for part in ("f32", "f64", "i32", "i16", "u32", "u16", "i8", "u8")
    for order in ([""] if part.endswith("8") else ["_le", "_be"])
]


def write_sigmf(data=PARTS, fields=None, stem="take", **sections):
    Path(f"{stem}.sigmf-data").write_bytes(bytes(data))
    described = {"core:datatype": "ci16_le", "core:version": "1.2.0", "core:sample_rate": 1e6} | (fields or {})
    path = Path(f"{stem}.sigmf-meta")
    path.write_text(json.dumps({"global": described, "captures": [], "annotations": []} | sections))
    return path


@pytest.mark.parametrize("datatype", DATATYPES)
def test_every_sigmf_datatype_reads_as_in_the_sigmf_package(datatype, rng):
    part = np.dtype(f"{'>' if datatype.endswith('be') else '<'}{datatype[1]}{int(datatype[2:4]) // 8}")
    data = rng.normal(size=60).astype(part).tobytes() if part.kind == "f" else rng.bytes(60 * part.itemsize)
    path = write_sigmf(data, {"core:datatype": datatype, "core:num_channels": 3})
    recording = read_recording(path)
    assert (type(recording.samples), recording.samples.dtype, recording.datatype) == (np.ndarray, "c8", datatype)
    np.testing.assert_allclose(recording.samples, sigmf.fromfile(path).read_samples().T, atol=2e-7)


@pytest.mark.parametrize(
    ("name", "shape", "rate"),
    [
        ("V16-beacon-NB-IoT-uplink", (1, 512000), 640e3),
        ("sigmf_logo.sigmf-data", (2, 288000), 48e3),
        ("bpsk_01.sigmf-meta", (1, 32768), 1.024e6),
        ("vita49_0x0.sigmf-meta", (1, 1700), None),
    ],
)
def test_published_sigmf_recordings(data, name, shape, rate):
    recording = read_recording(data / "sigmf" / name)
    assert (recording.samples.shape, recording.sample_rate_hz) == (shape, rate)
    theirs = sigmf.fromfile(recording.path.with_suffix(".sigmf-meta")).read_samples()
    assert np.array_equal(recording.samples, np.atleast_2d(theirs.T))


def test_every_public_file_gives_samples_or_a_named_error(data):
    opened = set()
    for path in filter(Path.is_file, data.rglob("*")):
        try:
            read_recording(path, datatype="sc16" if path.suffix == ".dat" else None)
            opened.add(path)
        except testbed.DataError as error:
            assert path.name in str(error)
    patterns = ("wifi_iq/*.?at", "sigmf/*.sigmf-*", "mimo_channels/renew*")
    assert opened == {path for pattern in patterns for path in data.glob(pattern)}


@pytest.mark.parametrize("suffix", [".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip"])
def test_archives_of_the_sigmf_package(suffix):
    sigmf.fromfile(write_sigmf()).archive(f"packed{suffix}", compression=suffix[7:] or None)
    assert np.array_equal(read_recording(f"packed{suffix}").samples, VALUES)
    Path(f"cut{suffix}").write_bytes(Path(f"packed{suffix}").read_bytes()[:150])
    with pytest.raises(testbed.DataError, match="cut"):
        read_recording(f"cut{suffix}")


def test_several_recordings_in_an_archive_or_a_collection():
    write_sigmf(stem="a"), write_sigmf(PARTS[::-1].copy(), stem="b")
    with tarfile.open("both.sigmf", "w") as archive:
        for path in sorted(Path().glob("?.sigmf-*")):
            archive.add(path, f"{path.stem}/{path.name}")
    with pytest.raises(testbed.DataError, match="a/a, b/b"):
        read_recording("both.sigmf")
    assert np.array_equal(read_recording("both.sigmf", name="b").samples, VALUES[:, ::-1])
    sigmf.SigMFCollection(["a.sigmf-meta", "b.sigmf-meta"]).tofile("both.sigmf-collection")
    assert np.array_equal(read_recording("both.sigmf-collection").samples, [VALUES[0], VALUES[0, ::-1]])
    assert np.array_equal(read_recording("both.sigmf-collection", channel=1).samples, VALUES[:, ::-1])


def test_headers_and_a_trailer_are_not_samples():
    Path("other.bin").write_bytes(b"abc" + bytes(PARTS[:1]) + b"12345" + bytes(PARTS[1:]) + b"z")
    segments = [{"core:sample_start": 0, "core:header_bytes": 3}, {"core:sample_start": 1, "core:header_bytes": 5}]
    path = write_sigmf(b"", {"core:dataset": "other.bin", "core:trailing_bytes": 1}, captures=segments)
    assert np.array_equal(read_recording(path).samples, VALUES)


def test_harmless_breaches_do_not_stop_a_read():
    fields = {"core:datatype": "CI16_LE", "core:sample_rate": "2e6", "core:num_channels": 1.0, "core:version": None}
    path = write_sigmf(fields=fields, captures=None, annotations=[{"core:sample_start": 2.0}, {}, 7])
    path.write_text(path.read_text(), "utf-8-sig")
    recording = read_recording(path)
    assert np.array_equal(recording.samples, VALUES) and recording.sample_rate_hz == 2e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": {"core:sha512": "0" * 128}}, "checksum"),
        ({"data": bytes(PARTS) + b"x"}, "cut"),
        ({"annotations": [{"core:sample_start": 2, "core:sample_count": 9}]}, "describes 11, so it was cut"),
    ],
)
def test_damage_is_named_and_read_only_on_request(options, message):
    with pytest.raises(testbed.DataError, match=message):
        read_recording(write_sigmf(**options))
    with pytest.warns(UserWarning, match=message):
        assert np.array_equal(read_recording("take", verify=False).samples, VALUES)


def test_missing_samples_are_named(data):
    segments = [{"core:sample_start": 0, "core:global_index": 10}, {"core:sample_start": 2, "core:global_index": 99}]
    with pytest.warns(UserWarning, match="missing before sample 2"):
        read_recording(write_sigmf(captures=segments))
    for path in (data / "sigmf/metadata_only").iterdir():
        with pytest.raises(testbed.DataError, match="has no samples"):
            read_recording(path)


def test_what_the_caller_states_wins_over_sigmf():
    path = write_sigmf(fields={"core:datatype": "cf64_le", "core:num_channels": 4})
    recording = read_recording(path, 5e6, "ci16_le", channels=1)
    assert np.array_equal(recording.samples, VALUES) and recording.sample_rate_hz == 5e6
    assert "The given datatype replaces the file's cf64_le." in recording.notes
    with pytest.raises(testbed.ConfigError, match="holds one recording"):
        read_recording(path, name="rx")


def test_a_change_of_rate_is_named():
    segments = [{"core:sample_start": start, "any:sample_rate": hz} for start, hz in enumerate([1e6, 1e6, 2e6, 2e6])]
    with pytest.warns(UserWarning, match="changes at sample 2, to 2000000 Hz"):
        recording = read_recording(write_sigmf(captures=segments))
    assert (recording.sample_rate_hz, recording.rate_changes) == (1e6, {2: 2e6})


def test_a_capture_keeps_its_converters_full_scale():
    capture = measure(frames(count=1))
    assert np.array_equal(read_recording(testbed.write_capture(capture, "take")).samples, capture.samples)


def test_a_raw_file_is_asked_for_what_it_does_not_say():
    PARTS.tofile("usrp.dat"), VALUES.tofile("sink.cf32")
    with pytest.raises(testbed.DataError, match="--datatype"):
        read_recording("usrp.dat", 1e6)
    assert read_recording("usrp.dat", datatype="sc16").sample_rate_hz is None
    assert np.array_equal(read_recording("usrp.dat", 1e6, "sc16", channels=2).samples, VALUES.reshape(2, 2).T)
    assert np.array_equal(read_recording("sink.cf32").samples, VALUES)
    for wrong in ({"datatype": "int16"}, {"sample_rate_hz": np.nan}, {"channels": 0}, {"channel": 1}):
        with pytest.raises(testbed.ConfigError):
            read_recording("sink.cf32", **wrong)


def save_mat_7_3(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            if "/" in name:
                file.require_group(name.rpartition("/")[0]).attrs["MATLAB_class"] = np.bytes_("struct")
            array = np.ascontiguousarray(np.atleast_2d(array).T)
            pairs = [("real", array.real.dtype), ("imag", array.real.dtype)]
            stored = array.view({"c": pairs, "b": "u1"}.get(array.dtype.kind, array.dtype))
            kind = {"bool": "logical", "float64": "double", "float32": "single"}.get(str(array.real.dtype), "int16")
            file.create_dataset(name, data=stored, compression="gzip").attrs["MATLAB_class"] = np.bytes_(kind)
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


SAVERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "b.npz": lambda path, arrays: np.savez_compressed(path, **arrays, notes=np.array([{}], object)),
    "5.mat": scipy.io.savemat,
    "7.mat": lambda path, arrays: scipy.io.savemat(path, arrays | {"about": {"a": "text"}}, do_compression=True),
    "7.3.mat": save_mat_7_3,
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(
    "arrays",
    [
        {"take": VALUES[0]},
        {"take": VALUES.T.astype(complex)},
        {"take": PARTS},
        {"take": PARTS.T / 32768},
        {"I": PARTS[:, 0], "Q": PARTS[:, 1]},
        {"rx": VALUES, "H": np.ones(3, complex)},
    ],
)
def test_array_layouts(name, arrays):
    SAVERS[name](name, arrays | {"Fs": 2e6})
    recording = read_recording(name)
    assert np.array_equal(recording.samples, VALUES) and recording.sample_rate_hz == 2e6


@pytest.mark.parametrize("name", SAVERS)
def test_arrays_that_are_no_samples_are_named(name):
    SAVERS[name](name, {"samples": np.array([True, False, True]), "fs": 1e6})
    with pytest.raises(testbed.DataError, match=r"samples \(logical\)"):
        read_recording(name)
    SAVERS[name](name, {"I": PARTS[:, 0]})
    with pytest.raises(testbed.DataError, match="`I` but no `q`"):
        read_recording(name)


@pytest.mark.parametrize("name", SAVERS)
def test_what_the_caller_states_wins_over_arrays(name):
    SAVERS[name](name, {"samples": 2 * VALUES, "a": PARTS[:, 0], "b": PARTS[:, 1], "c": PARTS.ravel() * 1.0})
    assert np.array_equal(read_recording(name, name="a,b").samples, VALUES)
    assert np.array_equal(read_recording(name, name="c", datatype="ci16").samples, VALUES)
    with pytest.raises(testbed.DataError, match="cannot have the given datatype"):
        read_recording(name, datatype="rf32")


@pytest.mark.parametrize(("matlab_class", "scale"), [(6, 32768), (10, 1)], ids=["double", "int16"])
def test_a_matlab_array_is_scaled_by_its_class_and_not_as_it_is_stored(matlab_class, scale):
    """After MathWorks' "MAT-File Format": whole numbers of any class may be stored as int16."""

    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    described = element(6, struct.pack("<II", 0x800 | matlab_class, 0)) + element(5, struct.pack("<ii", 1, 4))
    matrix = described + element(1, b"iq") + element(3, PARTS[:, 0].tobytes()) + element(3, PARTS[:, 1].tobytes())
    Path("a.mat").write_bytes(b"MATLAB 5.0".ljust(124) + b"\0\x01IM" + element(14, matrix))
    assert np.array_equal(read_recording("a.mat").samples, scale * VALUES)


def test_matlab_7_3_and_its_links_to_other_files():
    both = np.concatenate([VALUES, 2 * VALUES])
    save_mat_7_3("other.mat", {"secret": VALUES})
    save_mat_7_3("new.mat", {"take/data": both, "take/radio/fs": 2e6})
    with h5py.File("new.mat", "r+") as file:
        file["samples"] = h5py.ExternalLink("other.mat", "secret")
        file.create_dataset("iq", (2, 2), "f4", external=[("other.mat", 0, 16)])
    recording = read_recording("new.mat")
    assert np.array_equal(recording.samples, both) and recording.sample_rate_hz == 2e6
    os.truncate("new.mat", 2000)
    with pytest.raises(testbed.DataError, match="truncated"):
        read_recording("new.mat")


@pytest.mark.parametrize("name", ["5.mat", "7.mat"])
@pytest.mark.parametrize(
    ("arrays", "rate"),
    [
        ({"take": {"notes": "text", "none": [], "nothing": {}, "IQ": VALUES, "radio": {"Fs": 2e6}}}, 2e6),
        ({"take": {"I": PARTS[:, 0], "Q": PARTS[:, 1]}, "fs": 2e6}, 2e6),
        ({"take": PARTS, "radio": {"rx": np.ones(3, complex), "sample_rate": 2e6}}, 2e6),
        ({"take": PARTS, "sender": {"fs": 1e6}, "receiver": {"fs": 2e6}}, None),
    ],
)
def test_matlab_structs(name, arrays, rate):
    SAVERS[name](name, arrays)
    recording = read_recording(name)
    assert np.array_equal(recording.samples, VALUES) and recording.sample_rate_hz == rate


def numbers_in(name, value):
    """Of what scipy.io.loadmat gives."""
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from numbers_in(f"{name}.{field}", value[field].item())
    elif type(value) is np.ndarray and value.dtype.kind in "iufc":
        yield name, value.squeeze()


def test_files_that_matlab_wrote_read_as_in_scipy():
    paths = sorted((Path(scipy.io.__file__).parent / "matlab/tests/data").glob("test*_[4-7].*.mat"))
    if not paths:
        pytest.skip("this SciPy has no test data")
    for path in (path for path in paths if "hdf5" not in path.name):
        theirs = dict(pair for variable in scipy.io.loadmat(path).items() for pair in numbers_in(*variable))
        ours = read_arrays(path)
        assert ours.arrays.keys() == theirs.keys(), path.name
        assert all(np.array_equal(ours.require(name).squeeze(), each) for name, each in theirs.items()), path.name


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(contents, "HELD_BYTES", 0)
    monkeypatch.setattr(recording_module, "LOADED_SAMPLES", 0)


@pytest.mark.parametrize("name", [*SAVERS, "take.npy"])
def test_large_arrays_stay_on_disk(all_are_large, name):
    SAVERS.get(name, lambda path, arrays: np.save(path, arrays["take"]))(name, {"take": VALUES})
    samples = read_recording(name).samples
    assert np.array_equal(samples, VALUES)
    assert not (isinstance(samples, np.ndarray) and samples.flags.writeable)


def test_a_large_npz_file_with_one_wrong_bit_is_refused(all_are_large):
    np.savez("a.npz", samples=np.ones(10_000, np.complex64))
    content = bytearray(Path("a.npz").read_bytes())
    content[40_000] ^= 1
    Path("a.npz").write_bytes(content)
    with pytest.raises(testbed.DataError, match="CRC"):
        read_recording("a.npz")


def test_a_large_recording_indexes_like_an_array(all_are_large, monkeypatch):
    monkeypatch.setattr("testbed.captures.recordings.samples._BLOCK_VALUES", 1000)
    capture = measure(frames(count=12), settings={"radio.rx.channels": [0, 1]})
    samples, expected = read_recording(testbed.write_capture(capture, "take")).samples, capture.samples
    assert not isinstance(samples, np.ndarray)
    assert (samples.shape, samples.dtype, len(samples)) == (expected.shape, expected.dtype, 2)
    at = np.s_
    for key in (1, at[:, 5:9000:7], at[0, ::-3], at[..., -4:], at[1, -1], at[:, [3, 1]], at[[1], 9:2], at[None, 0]):
        assert np.array_equal(samples[key], expected[key])
    with pytest.raises(IndexError):
        samples[0, 10**9]
    found = testbed.find_frames(expected, 2e6)
    assert testbed.find_frames(samples, 2e6) == found and len(found) >= 12
    monkeypatch.setattr("testbed.radio.waveform.detection._SEARCH_SAMPLES", 1)
    for skipped in ((found[8].start + shift) % 20480 for shift in (-100, -1, 0, 1, 17)):
        starts = [frame.start + skipped for frame in testbed.find_frames(expected[:, skipped:], 2e6)]
        assert starts == [frame.start for frame in found if frame.start > skipped]


@pytest.mark.parametrize("name", ["../secret.bin", "/etc/hostname", "..\\secret.bin", "link.bin"])
def test_metadata_cannot_name_a_file_outside_its_folder(name):
    PARTS.tofile("secret.bin")
    Path("folder").mkdir()
    Path("folder/link.bin").symlink_to("../secret.bin")
    with pytest.raises(testbed.DataError, match="folder"):
        read_recording(write_sigmf(fields={"core:dataset": name}, stem="folder/take"))


def test_archive_members_never_touch_the_file_system():
    Path("folder").mkdir()
    meta = write_sigmf()
    with tarfile.open("folder/linked.sigmf", "w") as archive:
        archive.add(meta)
        link = tarfile.TarInfo("take.sigmf-data")
        link.type, link.linkname = tarfile.SYMTYPE, "../take.sigmf-data"
        archive.addfile(link)
    with pytest.raises(testbed.DataError, match="has no samples"):
        read_recording("folder/linked.sigmf")
    with tarfile.open("folder/climbing.sigmf.gz", "w:gz") as archive:
        for suffix in (".sigmf-meta", ".sigmf-data"):
            archive.add(f"take{suffix}", f"../escaped{suffix}")
    assert np.array_equal(read_recording("folder/climbing.sigmf.gz").samples, VALUES)
    assert not list(Path().rglob("escaped*"))


def test_what_would_unpack_without_bound_is_refused(monkeypatch):
    monkeypatch.setattr(contents, "MAX_UNPACKED_BYTES", 10_000)
    zeros = np.zeros(10_000, np.complex64)
    np.savez_compressed("bomb.npz", zeros)
    sigmf.fromfile(write_sigmf(zeros)).archive("bomb.sigmf.xz", compression="xz")
    for name in ("bomb.npz", "bomb.sigmf.xz"):
        with pytest.raises(testbed.DataError, match="unpacks to over"):
            read_recording(name)
    with zipfile.ZipFile("claim.npz", "w") as archive:
        np.lib.format.write_array_header_1_0(
            file := io.BytesIO(), {"descr": "<c8", "fortran_order": False, "shape": (2**50,)}
        )
        archive.writestr("x.npy", file.getvalue())
    with pytest.raises(testbed.DataError, match="Cannot read claim"):
        read_recording("claim.npz")


def test_nothing_nan_and_pipes_are_errors():
    Path("empty.dat").touch(), np.save("empty.npy", VALUES[:, :0]), np.save("nan.npy", [1j, 1, np.nan]), os.mkfifo("p")
    messages = {"empty.dat": "no samples", "empty.npy": "no samples", "nan.npy": "NaN.*sample 2", "p": "plain file"}
    for name, message in (messages | {write_sigmf(b""): "no samples", "absent.wav": "does not exist"}).items():
        with pytest.raises(testbed.DataError, match=message):
            read_recording(name)
