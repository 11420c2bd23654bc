import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

import plain_client
from livetaps import Refused, wire
from plain_client import SPEC, samples

wires, peer = plain_client.wires, plain_client.peer

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
)


@st.composite
def requests(draw):
    """Maps with the right keys, and anything in them."""
    op = draw(st.sampled_from(sorted(wire.OPS)))
    keys = wire.OPS[op].__struct_fields__
    named = {"stream": "room"} if "stream" in keys else {}
    return {"op": op} | named | draw(st.dictionaries(st.sampled_from(keys), values, max_size=2))


def read(frame):
    return wire.read_request(frame, len(frame))


@given(st.binary() | values.map(msgpack.packb))
def test_what_is_no_request_gets_a_short_printable_refusal(frame):
    if isinstance(request := read(frame), wire.Bundle):
        request = read(request.parts[0])
    error = request.error
    assert isinstance(error, Refused)
    assert str(error).isprintable()
    assert len(str(error)) < 500


@given(requests(), st.data())
def test_a_request_that_is_cut_short_is_unreadable(request_, data):
    frame = msgpack.packb(request_)
    assert isinstance(read(frame[: data.draw(st.integers(0, len(frame) - 1))]), wire.Unreadable)


@given(arrays(st.sampled_from(list(wire.SAMPLE_TYPES.values())), array_shapes(min_dims=0, min_side=0)))
def test_arrays_survive_the_wire(array):
    fields = msgpack.unpackb(wire.encode(wire.pack_array("e", array.T)))
    assert_array_equal(wire.unpack_array(fields, "e"), array.T, strict=True)


@pytest.mark.parametrize("kind", [Refused, *Refused.__subclasses__()])
def test_a_refusal_comes_back_as_the_same_error(kind):
    error = wire.error_from(msgpack.unpackb(wire.encode(wire.refusal(kind("why", count=7)) | {"id": 1})))
    assert (error.code, str(error), error.details) == (kind.code, "why", {"count": 7})


def test_complex_numbers_are_pairs():
    assert wire.plain(np.array([1 + 2j, 3])) == [[1, 2], [3, 0]]


def test_any_request_gets_one_reply_and_leaves_a_bystander_alone(wires):
    peer = wires.peer
    peer.do("push", "bystander", spec=SPEC, **samples(0, 100))
    peer.do("flush", "bystander")
    before = peer.do("get", "bystander")

    @given(st.lists(requests(), min_size=5, max_size=5))
    def check(requests):
        peer.do("open", spec=SPEC, replace=True)
        for request in requests:
            peer.socket.send(msgpack.packb(request))
            reply = peer.receive()
            assert reply["ok"] or (reply["code"] != "internal" and reply["error"].isprintable())
            if len(sent := msgpack.packb(request.get("id"))) <= wire.MOST_ID:
                assert msgpack.packb(reply.get("id")) == sent

    check()
    assert peer.do("get", "bystander") == before
