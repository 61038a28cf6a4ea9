import itertools
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corewarden.runtime import ttrpc
from corewarden.runtime.nrievents import EVENT_METHODS, job_for
from corewarden.runtime.ttrpc import MAX_MESSAGE, Channel, Frame, LinkError, Parser
from tests.runtime.wire import Recorder, event, message, mux

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
frames = st.builds(
    Frame, st.sampled_from(Channel), st.integers(0, 2**32 - 1), st.integers(0, 255), st.binary(max_size=60)
)
sizes = st.lists(st.integers(1, 40), min_size=1, max_size=8)
damage = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4)


def cut(data, lengths):
    for length in itertools.cycle(lengths):
        if not data:
            return
        yield data[:length]
        data = data[length:]


def parse(pieces):
    parser = Parser()
    return [frame for piece in pieces for frame in parser.feed(piece)]


def damaged(data, changes):
    data = bytearray(data)
    for at, value in changes:
        data[at % len(data)] = value
    return bytes(data)


def test_response_byte_for_byte():
    sent = ttrpc.response(Channel.PLUGIN, 7, b"\x10\x01").encode()
    assert sent == bytes.fromhex("00000001 00000010  00000006 00000007 02 00  0a00 12021001")


@seeded
@given(st.lists(frames, max_size=6), sizes, sizes)
def test_both_layers_may_be_cut_anywhere_and_channels_interleave(sent, mux_cuts, socket_cuts):
    lanes = []
    for channel in Channel:
        stream = b"".join(message(f.stream, f.kind, f.body) for f in sent if f.channel is channel)
        lanes.append([mux(channel, piece) for piece in cut(stream, mux_cuts)])
    trunk = b"".join(itertools.chain(*itertools.zip_longest(*lanes, fillvalue=b"")))
    got = parse(cut(trunk, socket_cuts))
    assert sorted(got, key=lambda f: f.channel) == sorted(sent, key=lambda f: f.channel)


@seeded
@given(st.lists(frames, min_size=1, max_size=4), damage, st.binary(max_size=40), sizes)
def test_damaged_stream_gives_our_error_or_the_same_frames_however_it_is_cut(sent, changes, tail, cuts):
    def outcome(pieces):
        try:
            return parse(pieces)
        except LinkError as error:
            assert "over the limit" in str(error)
            return str(error)

    data = damaged(b"".join(frame.encode() for frame in sent), changes) + tail
    assert outcome(cut(data, cuts)) == outcome([data])


@seeded
@given(st.sampled_from([*EVENT_METHODS, "StateChange"]), damage, st.integers(0, 300))
def test_damaged_event_gives_our_error_or_a_job_that_changes_nothing(method, changes, length):
    with suppress(LinkError):
        job = job_for(Recorder(), method, damaged(event(), changes)[:length])
        assert job is None or not job.run()


def test_largest_message_passes():
    frame = Frame(Channel.PLUGIN, 1, 1, bytes(MAX_MESSAGE))
    assert parse([frame.encode()]) == [frame]
    assert parse([mux(1, message(1, 1, frame.body))]) == [frame]


@pytest.mark.parametrize(
    ("header", "named"),
    [
        (struct.pack(">II", 1, MAX_MESSAGE + 11), "mux frame of 4194315 bytes"),
        (struct.pack(">II", 9, 2**32 - 1), "mux frame of 4294967295 bytes"),
        (mux(1, struct.pack(">IIBB", MAX_MESSAGE + 1, 1, 1, 0)), "ttrpc message of 4194305 bytes"),
    ],
)
def test_oversized_frame_is_refused_at_its_header(header, named):
    with pytest.raises(LinkError, match=named):
        Parser().feed(header)


def test_oversized_message_is_not_sent():
    with pytest.raises(LinkError, match="over the limit"):
        Frame(Channel.PLUGIN, 1, 2, bytes(MAX_MESSAGE + 1)).encode()


def test_unknown_channel_and_empty_mux_frame_are_skipped():
    data = mux(3, b"anything") + mux(1, b"") + mux(1, message(5, 1, b"x"))
    assert parse([data]) == [Frame(Channel.PLUGIN, 5, 1, b"x")]
