from pathlib import Path

import numpy as np
import pytest
import scipy.io

import testbed
from testbed.captures.recordings.constellations import read_constellation
from testbed.captures.recordings.reader import read_recording

QPSK = [-1 - 0.5j, -1 + 0.5j, 1 - 0.5j, 1 + 0.5j]


def saved(text):
    Path("table.csv").write_bytes(text.encode())
    return "table.csv"


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("0.5,-0.25\n-1,2e-3\n", None),
        ("\ufeffQ;I\r\n-0,25;0,5\r\n;\r\n0,002;-1\r\n", None),
        ("My bench, day 2\nSample rate: 2.5 MHz\n\nReal (V)\tImag (V)\n0.5\t-0.25\n-1\t0.002\n", 2.5e6),
        ('fs,1e6\n,I,Q\n,V,V\n0,"0.5","-0.25"\n1,-1,0.002', 1e6),
        ("time (us),i,q\n0,0.5,-0.25\n0.5,-1,0.002\n", 2e6),
        ("time,i,q\n0,0.5,-0.25\n0.5,-1,0.002\n", None),
        ("# I Q\n  0.5  -0.25\n -1  0.002\n", None),
        ("0.5 - 0.25i\n\N{MINUS SIGN}1 + 2e-3i\n", None),
        (" (5.0e-01-2.5e-01j)\n (-1.0e+00+2.0e-03j)\n", None),
        ("0.5-0.25i,-1+0.002i\n", None),
        ("Format;complex\nCh1_Clock[Hz];3,2E+007\nCh_I;Ch_Q\n0,5;-0,25\n-1;0,002\n", 32e6),
        ("# A polar code\ni,re,im,gain,note\n0,0.5,-0.25,30,a\n1,-1,0.002,30,b\n", None),
    ],
)
def test_samples_as_they_are_saved_and_typed(text, rate):
    recording = read_recording(saved(text))
    assert np.array_equal(recording.samples, np.complex64([[0.5 - 0.25j, -1 + 0.002j]]))
    assert recording.sample_rate_hz == rate


@pytest.mark.parametrize("length", [200, 16384])
def test_one_capture_a_line(length):
    captures = np.arange(2 * length).reshape(2, length) / 8 + 1j
    np.savetxt("rows.csv", captures, delimiter=",")
    assert np.array_equal(read_recording("rows.csv").samples, captures)


def test_decimals_that_cannot_be_thousands_are_read():
    assert read_recording(saved("I;Q\n1.125;12\n15;0.125\n")).samples.tolist() == [[1.125 + 12j, 15 + 0.125j]]


def test_what_the_caller_states_wins_over_a_table():
    path = saved("fs: 1 MHz\nantenna,I,Q,a,b\n0,1,2,16384,-8192\n1,3,4,0,8192\n")
    recording = read_recording(path, 2e6, "ci16", name="A,B")
    assert recording.samples.tolist() == [[0.5 - 0.25j, 0.25j]] and recording.sample_rate_hz == 2e6
    assert recording.notes[0] == "Its columns antenna, I, Q are not used."


def test_channels_and_a_gap_in_the_count():
    with pytest.warns(UserWarning, match="missing before sample 3"):
        recording = read_recording(saved("n,I0,Q0,I1,Q1\n" + "".join(f"{n},1,2,3,4\n" for n in (0, 1, 2, 5))))
    assert np.array_equal(recording.samples, [[1 + 2j] * 4, [3 + 4j] * 4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5,6\n", "which of its columns"),
        ("magnitude,phase\n1,2\n", "which of its columns"),
        ("I,Q\n0,5,0,25\n", "Line 2.*decimal mark"),
        ("I;Q\n1.234,5;2\n", "Line 2.*points and commas"),
        ("I,Q\n1,2\n\n#DIV/0!,4\n", "Line 4.*lacks a number"),
        ("I,Q\n1,2\n3", "Line 3.*lacks a number"),
        ("I,Q\n1,(2)\n", "brackets"),
        ("n/a,2\n3,4\n", "begins with 'n/a,2'"),
        (",2\n3,4\n", "leaves empty"),
        ("I,Q\n", "no rows"),
        ("I;Q\n-1.113;1.969\n-272;973\n", "-1.113 in line 2 beside -272.*thousands"),
        ("-272\t973\n-1,113\t12\n", "-1,113 in line 2 beside -272.*thousands"),
        ("Format;polar\nCh_I;Ch_Q\n2,0;1,5707963\n", "magnitude and phase"),
        ("I0,Q0,I1\n1,2,3\n", "column I1 but none for `q`"),
        ("real\n1\n2\n", "column real but none for `imag`"),
        ("antenna,I,Q\n0,1,2\n1,3,4\n", "column antenna.*may split"),
        ("n,I,Q\n0,1,2\n1,3,4\n0,5,6\n", "column n goes back.*row 3"),
        ("time_s,I,Q\n0,1,2\nnan,3,4\n", "column time_s.*no number in row 2"),
    ],
)
def test_what_is_ambiguous_is_named(text, message):
    with pytest.raises(testbed.DataError, match=message):
        read_recording(saved(text))


@pytest.mark.parametrize(
    "text",
    [
        "-1,-.5\n-1,.5\n1,-.5\n1,.5",
        "\ufeffMy points\r\nLabel;Re;Im\r\n3;1;0,5\r\n0;-1;-0,5\r\n2;1;-0,5\r\n1;-1;0,5\r\n",
        "bits,I,Q\n10,1,-.5\n0,-1,-.5\n11,1,.5\n1,-1,.5",
        "index,x,y\n1,-1,-.5\n2,-1,.5\n4,1,.5\n3,1,-.5",
        "00 -1 -.5\n01 -1 .5\n11 1 .5\n10 1 -.5",
        "label,point\n1,-1+.5j\n0,-1-.5j\n2,1-.5j\n3,1+.5j",
        "-1-0.5j, -1+0.5j, 1-0.5j, 1+0.5j",
        "[-1-0.5j, -1+0.5j, 1-0.5j, 1+0.5j]",
        "b0,b1,re,im\n0,0,-1,-.5\n0,1,-1,.5\n1,1,1,.5\n1,0,1,-.5",
        "n,MSB,LSB,re,im\n1,0,0,-1,-.5\n2,0,1,-1,.5\n3,1,1,1,.5\n4,1,0,1,-.5",
        "re,im,codeword,note\n-1,-.5,00,a\n-1,.5,01,b\n1,.5,11,c\n1,-.5,10,d",
    ],
)
def test_constellations_as_they_are_typed(text):
    assert read_constellation(saved(text)).tolist() == QPSK


def test_constellations_in_arrays():
    np.save("a.npy", QPSK), np.save("b.npy", np.transpose([np.real(QPSK), np.imag(QPSK)]))
    np.savez("c.npz", points=QPSK[::-1], labels=[3, 2, 1, 0], other=[1j, 2j])
    scipy.io.savemat("d.mat", {"mine": QPSK, "M": 4})
    assert all(read_constellation(name).tolist() == QPSK for name in ("a.npy", "b.npy", "c.npz", "d.mat"))
    np.save("e.npy", [-1, 1])
    assert read_constellation("e.npy").tolist() == [-1, 1]


BITS = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
AROUND = np.array([1, 1j, -1, -1j])
PAIRS = np.transpose([AROUND.real, AROUND.imag])


@pytest.mark.parametrize(
    ("arrays", "name"),
    [
        ({"constellation": AROUND, "bits": BITS}, None),
        ({"constellation": AROUND, "bits": BITS.T.astype(bool)}, None),
        ({"constellation": AROUND, "bits": 2, "words": ["00", "01", "11", "10"]}, None),
        ({"X": PAIRS, "L": BITS}, None),
        ({"X": PAIRS, "L": BITS}, "X"),
        ({"mine": {"re": PAIRS[:, 0], "im": PAIRS[:, 1], "label": [1, 2, 4, 3]}}, None),
    ],
)
def test_bits_beside_the_points_label_them(arrays, name):
    scipy.io.savemat("a.mat", arrays)
    assert read_constellation("a.mat", name).tolist() == [1, 1j, -1j, -1]


@pytest.mark.parametrize(
    ("beside", "message"),
    [
        ({"symbol_map": [0, 1, 3, 2]}, "`symbol_map`.*may label"),
        ({"pmf": [0.4, 0.1, 0.4, 0.1]}, "`pmf`.*weights"),
        ({"bits": np.array(["00", "01", "11", "10"], object)}, "`bits`.*must be the labels"),
        ({"bits": BITS, "labels": range(4)}, "bits and labels disagree"),
    ],
)
def test_arrays_that_could_change_a_constellation_are_named(beside, message):
    scipy.io.savemat("a.mat", {"points": AROUND} | beside)
    with pytest.raises(testbed.DataError, match=message):
        read_constellation("a.mat")


def test_one_setup_of_a_runs_table():
    path = saved("setup,label,re,im\nqam,0,-1,0\nqam,1,1,0\nrl,1,0,1\nrl,0,0,-1\n")
    assert read_constellation(path, "rl").tolist() == [-1j, 1j]
    with pytest.raises(testbed.DataError, match="setups qam, rl"):
        read_constellation(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0\n0,1\n-1,0", "holds 3 points"),
        ("1,0\n1,0", "all different"),
        ("1,0\nnan,0", "finite"),
        ("label,re,im\n0,1,0\n0,-1,0", "each once"),
        ("label,bits,re,im\n0,00,1,0\n1,10,0,1\n2,01,-1,0\n3,11,0,-1", "disagree"),
        ("label,re\n0,1\n1,-1", "column re but none for `im`"),
        ("index,gray,re,im\n0,0,1,0\n1,1,0,1\n2,3,-1,0\n3,2,0,-1", "gray.*may label"),
        ("b0,re,im\n0,1,0\n0,0,1\n1,-1,0\n1,0,-1", "b0.*each once"),
        ("radius,angle\n1,0\n1,180", "label,re,im"),
    ],
)
def test_what_is_no_constellation_is_named(text, message):
    with pytest.raises(testbed.DataError, match=message):
        read_constellation(saved(text))
