"""Saved filters: whole ones load, and any other is refused."""

import pickle
import zlib

import msgpack
import pytest
from numpy.testing import assert_array_equal

from livetaps import Filter, Refused, saved
from signals import noise


@pytest.fixture
def used():
    f = Filter("nlms", taps=4, delay=3, bias=True)
    f.process(noise(100), noise(100, 1))
    return f


def test_a_file_holds_everything(used, tmp_path):
    used.set(frozen=True, mu=0.25)
    used.save(tmp_path / "room.taps")
    loaded = Filter.load(tmp_path / "room.taps")
    assert (loaded.spec, loaded.stats) == (used.spec, used.stats)
    assert_array_equal(loaded.process(noise(9), noise(9)), used.process(noise(9), noise(9)))
    assert [path.name for path in tmp_path.iterdir()] == ["room.taps"]


def test_a_cut_or_a_flipped_bit_anywhere_is_refused(used):
    data = used.to_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]):
            with pytest.raises(Refused):
                Filter.from_bytes(damaged)


def test_another_kind_of_file_is_refused_by_name(tmp_path):
    (path := tmp_path / "other.taps").write_bytes(pickle.dumps({}))
    with pytest.raises(Refused, match=r"other\.taps: it is not a saved livetaps filter"):
        Filter.load(path)


def test_a_newer_format_is_refused():
    with pytest.raises(Refused, match="upgrade"):
        Filter.from_bytes(msgpack.packb(["livetaps filter", saved.VERSION + 1, zlib.crc32(b""), b""]))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda contents: contents.clear(),
        lambda contents: contents.update(scalars=[]),
        lambda contents: contents.update(spec="nlms"),
        lambda contents: contents.update(history=bytes(8)),
        lambda contents: contents.update(held="text"),
        lambda contents: contents["spec"].update(taps=5),
        lambda contents: contents["learned"].update(weights=bytes(8)),
        lambda contents: contents["learned"].update(weights=b"\xff" * 32),
        lambda contents: contents["good"].pop("offset"),
        lambda contents: contents["scalars"].update(adapted=-1),
        lambda contents: contents["scalars"].update(age=10**6),
        lambda contents: contents["scalars"].update(x_level="loud"),
    ],
)
def test_contents_that_do_not_fit_are_refused_though_their_checksum_does(used, spoil):
    contents = saved.unpack(used.to_bytes())
    spoil(contents)
    with pytest.raises(Refused, match="do not make a filter"):
        Filter.from_bytes(saved.pack(contents))
