"""Whatever a peer sends is understood, or refused with one of our errors."""

import struct
from contextlib import suppress
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
from helpers import frames, measure
from hypothesis import given, settings
from hypothesis import strategies as st

import testbed
from testbed.captures.errors import TestbedError
from testbed.link import messages
from testbed.link.front_ends import RemoteReceiver
from testbed.link.keys import Keys
from testbed.link.remote_station import RemoteStation
from testbed.link.wire import Peer, Wire
from testbed.radio.frontend import Take
from testbed.radio.station import StationInfo

NO_BLOB = np.empty(0, np.uint8)
STATION = StationInfo(
    transmit_channels=1, receive_channels=1, transmits_in_step=True, passes_all_subcarriers=False, max_clipped_share=0.0
)
WELCOME = messages.Welcome(station=STATION, front_end=messages.FrontEndInfo(channels=1, sample_rate_hz=2e6))
EXAMPLES = {
    "hello": messages.Hello(session="a", wants="station"),
    "welcome": WELCOME,
    "frames": messages.Measure(request=frames()),
    "sounding": messages.Measure(request=testbed.Sounding()),
    "raw": messages.Start(request=testbed.RawWaveform(samples=[0.5, 0.5j]), center_frequency_hz=1e9, first_channel=0),
    "record": messages.Record(count=4, center_frequency_hz=1e9),
    "problem": messages.Reply(id=1, problem=messages.Problem(kind="rejected", text="", faults={"gap": 1})),
}
ABSENT = object()
VALUES = st.just(ABSENT) | st.recursive(
    st.sampled_from([None, True, 0, -1, 2**64 - 1, 1e300, msgpack.ExtType(1, b""), msgpack.Timestamp(0)])
    | st.integers(-9, 2**63)
    | st.floats()
    | st.text(max_size=4)
    | st.binary(max_size=16),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["shape", "cf32_le", "kind"]), inner),
    max_leaves=5,
)


def places(table):
    for key, value in table.items():
        yield table, key
        if isinstance(value, dict) and key != "sim":
            yield from places(value)


def damaged(draws, message, integers=None):
    """The message as it arrives, with one value anywhere in it replaced or left out."""
    header, blob = messages.encode(message, integers)
    body = msgpack.unpackb(header)
    found = list(places(body))
    table, key = found[draws.draw(st.integers(0, len(found) - 1))]
    table[key] = draws.draw(VALUES)
    if table[key] is ABSENT:
        del table[key]
    blob = np.frombuffer(blob or b"", np.uint8)
    return msgpack.packb(body), blob[: blob.size - draws.draw(st.sampled_from([0, 0, 0, 1, 4]))]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_message_arrives_as_it_was_sent(name):
    header, blob = messages.encode(EXAMPLES[name])
    assert messages.decode(header, np.frombuffer(blob or b"", np.uint8)).model_dump() == EXAMPLES[name].model_dump()


@pytest.mark.parametrize("name", EXAMPLES)
@settings(max_examples=120)
@given(st.data())
def test_a_damaged_message_is_refused_by_name_or_is_a_sound_one(name, draws):
    with suppress(messages.MalformedMessage):
        message = messages.decode(*damaged(draws, EXAMPLES[name]))
        assert isinstance(message, messages.Message)
        for _, value in getattr(message, "request", []):
            assert not isinstance(value, np.ndarray | float) or np.isfinite(value).all()


@given(st.binary(max_size=40) | st.integers(1, 10**5).map(lambda depth: b"\x91" * depth + b"\x00"))
def test_noise_and_deep_nesting_are_refused(header):
    with pytest.raises(messages.MalformedMessage):
        messages.decode(header, NO_BLOB)


def host_that_answers(header, blob):
    def answer(*_):
        reply = messages.decode(header, blob)
        if not isinstance(reply, messages.Reply):
            raise messages.MalformedMessage("A client passes on only replies.")
        return reply, blob

    return SimpleNamespace(welcome=lambda: WELCOME, submit=lambda call: 1, result=answer, ask=answer)


@pytest.fixture(scope="module")
def capture():
    return measure(frames(count=1))


def test_undamaged_answers_are_taken(capture):
    def host(reply, integers=None):
        header, blob = messages.encode(reply, integers)
        return host_that_answers(header, np.frombuffer(blob or b"", np.uint8))

    station = RemoteStation(host(messages.Reply(id=1, readback=capture.settings, channels=1), capture.integers))
    assert np.array_equal(station.measure(capture.request).integers, capture.integers)
    values = {"settings": {"center_frequency_hz": 1e9}, "overflow_flagged": False}
    receiver = RemoteReceiver(host(messages.Reply(id=1, channels=1, values=values), np.arange(8, dtype="<i2")))
    assert receiver.record(4, Take(1e9)).integers.ravel().tolist() == list(range(8))


@given(st.data())
def test_a_damaged_answer_gives_a_whole_capture_or_a_named_error(capture, draws):
    reply = messages.Reply(id=1, readback=capture.settings, channels=1)
    with suppress(TestbedError):
        arrived = RemoteStation(host_that_answers(*damaged(draws, reply, capture.integers))).measure(capture.request)
        assert arrived.samples.shape == capture.samples.shape


@given(st.data())
def test_a_damaged_answer_of_a_remote_receiver_is_usable_or_a_named_error(draws):
    values = {"settings": {"center_frequency_hz": 1e9}, "overflow_flagged": False}
    host = host_that_answers(*damaged(draws, messages.Reply(id=1, channels=1, values=values), np.ones(8, "<i2")))
    with suppress(TestbedError):
        recorded = RemoteReceiver(host).record(4, Take(1e9))
        assert recorded.integers.shape == (1, 4, 2)
        assert recorded.settings["center_frequency_hz"] > 0
    host = host_that_answers(*damaged(draws, messages.Reply(id=1, values={"range_db": [0.0, 70.0]})))
    with suppress(TestbedError):
        assert np.isfinite(RemoteReceiver(host).gain_range_db(1e9)).all()


PARTS = st.one_of(
    st.binary(max_size=12),
    st.binary(max_size=12).map(lambda body: b"C" + body),
    (st.integers(0, 20) | st.integers(0, 2**64 - 1)).map(lambda size: b"H" + struct.pack("<Q", size) + b"header"),
)


@given(st.lists(PARTS, max_size=8))
def test_no_order_of_parts_spoils_the_next_message(parts):
    arrived, peer = [], Peer(b"", "key")
    handler = SimpleNamespace(received=lambda _, header, blob: arrived.append((header, blob.tobytes())))
    wire = Wire("tcp://127.0.0.1:1", False, Keys("", "", ("key",)), handler)
    for part in [*parts, b"H" + struct.pack("<Q", 4) + b"last", b"Cab", b"B", b"Ccd"]:
        wire._assemble(peer, memoryview(part))
    assert arrived[-1] == (b"last", b"abcd")
