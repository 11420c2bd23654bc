"""The audio bridge. Tests make the callbacks and the mirror's turns themselves, so none depends on timing."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from ctypes.util import find_library
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve

from commands import run
from conftest import running
from livetaps import Filter
from livetaps.errors import Refused
from livetaps_client import Client
from livetaps_client.bridges import audio_mirror
from livetaps_client.bridges.audio import Canceller, Wiring
from livetaps_client.bridges.audio_files import Player, Recorder
from livetaps_client.bridges.audio_mirror import Mirror
from livetaps_client.cli.bridge_audio import _spec, _wiring
from livetaps_client.recordings import Contents, Hints, Output, open_recording
from programs import needs

RATE, FRAMES = 16_000, 160
SPEC = {"algorithm": "echo", "taps": 1024, "rate": RATE, "dtype": "float32"}
FROM_INPUT, FROM_FILE = Wiring([0], [1], [], [0]), Wiring([], [0], [0], [1])


class Room:
    """A sound card with the far end on one input, and its echo and a little noise on the other."""

    def __init__(self):
        random = np.random.default_rng(0)
        far = 0.1 * random.standard_normal(8 * RATE)
        path = np.r_[np.zeros(200), 0.1 * random.standard_normal(600) * np.exp(-np.arange(600) / 100)]
        mic = fftconvolve(far, path)[: far.size] + 1e-3 * random.standard_normal(far.size)
        self.heard = np.c_[far, mic].astype(np.float32)
        self.canceller = Canceller(Filter(**SPEC), FROM_INPUT, FRAMES)
        self.notes = []

    def play(self, blocks):
        out = np.full((blocks, FRAMES, 1), np.nan, np.float32)
        for block in out:
            self.canceller(self.heard[self.canceller.count :][:FRAMES], block)
        return out.ravel()

    def mirror(self, endpoint, **options):
        connect = partial(Client, endpoint, 60)
        return closing(Mirror(self.canceller, connect, "audio", self.notes.append, **options))

    def mirrored(self, mirror, turns, blocks=10):
        sound = []
        for _ in range(turns):
            sound.append(self.play(blocks))
            mirror.catch_up()
        return np.concatenate(sound)


@pytest.fixture
def room():
    return Room()


def assert_shows(stream, sound):
    np.testing.assert_allclose(stream.history(stream.count - len(sound)).e, sound, atol=1e-4)


@pytest.mark.slow
def test_it_cancels_echo_in_blocks_of_10_ms(room):
    e = room.play(300)
    x, d = room.heard[: e.size].T
    assert 10 * np.log10(d[-RATE:].var() / e[-RATE:].var()) > 30
    np.testing.assert_allclose(e, Filter(**SPEC).process(x, d)[1], atol=1e-5)


@pytest.mark.slow
def test_dropouts_are_counted_and_the_output_is_always_playable(room):
    out = np.empty((FRAMES, 1), np.float32)
    for value, dropout in ((np.nan, True), (50.0, False), (np.inf, True)):
        room.canceller(np.full((FRAMES, 2), value, np.float32), out, dropout)
        assert np.abs(out).max() <= 1
    assert room.canceller.dropouts == 2


@pytest.mark.slow
def test_a_file_is_played_at_the_sounds_rate_and_the_result_is_kept(tmp_path):
    soundfile.write(tmp_path / "far.wav", 0.1 * np.random.default_rng(0).standard_normal(16_030), 8000)
    canceller = Canceller(Filter(**SPEC), FROM_FILE, FRAMES)
    player, out = Player(canceller, open_recording(tmp_path / "far.wav", Hints())), np.zeros((FRAMES, 2))
    with Output(tmp_path / "e.wav", Contents({"y": ["1"], "e": ["1"]}, RATE, "float32")) as output:
        recorder, sound = Recorder(canceller, output), []
        while not canceller.ended:  # the first block finds nothing read yet
            canceller(0.5 * out[:, :1], out)
            sound.append(out[:, 1].copy())
            player.catch_up()
        recorder.catch_up()
        output.write()
    e, _ = soundfile.read(tmp_path / "e.wav")
    assert (canceller.dropouts, e.size) == (1, 202 * FRAMES)
    np.testing.assert_array_equal(e, np.concatenate(sound[:-1]))
    assert e[-4000:].std() < 0.05 / 10


@pytest.mark.slow
def test_the_stream_shows_the_sound(room, endpoint, client):
    with room.mirror(endpoint) as mirror:
        sound = room.mirrored(mirror, 10)
    assert client.stream("audio").count == mirror.mirrored == sound.size
    assert_shows(client.stream("audio"), sound)
    assert not room.notes


@pytest.mark.slow
@pytest.mark.parametrize("change", ["reset", "weights", "frozen"])
def test_a_change_made_in_the_service_reaches_the_sound(room, endpoint, client, change):
    with room.mirror(endpoint) as mirror:
        room.mirrored(mirror, 2)
        stream = client.stream("audio")
        if change == "reset":
            stream.reset()
        else:
            stream.set(**{change: True if change == "frozen" else np.zeros(1024)})
        room.mirrored(mirror, 1)
        sound = room.mirrored(mirror, 3)
    assert_shows(stream, sound)
    assert np.abs(sound - Room().play(60)[-sound.size :]).max() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("behind", "taken"), [(0, True), (8, True), (9, False)])
def test_an_offered_filter_catches_up_or_is_passed_over(room, behind, taken):
    room.play(20)
    reached, other = (20 - behind) * FRAMES, Filter(**SPEC)
    room.canceller.offered.append((reached, other))
    e = room.play(1)
    expected = Filter(**SPEC).process(*room.heard[reached * taken : 21 * FRAMES].T)[1]
    np.testing.assert_allclose(e, expected[-FRAMES:], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("outage", "missing"), [(50, False), (300, True)])
def test_an_outage_leaves_the_sound_alone_and_is_made_up_for(room, tmp_path, outage, missing):
    with running(state=tmp_path) as server:
        endpoint = server.endpoint
        patient = Client(endpoint, 60)
        mirror = Mirror(room.canceller, lambda: patient, "audio", room.notes.append, seconds=1)
        sound = [room.mirrored(mirror, 3)]
    patient._link.set_timeout(0.05)
    sound += [room.mirrored(mirror, 1), room.play(outage - 10)]
    patient._link.set_timeout(60)
    assert "the sound goes on" in room.notes[0]
    with running(endpoint, state=tmp_path), Client(endpoint) as client, closing(mirror):
        mirror.catch_up()
        sound.append(room.mirrored(mirror, 3))
        stream, whole = client.stream("audio"), np.concatenate(sound)
        assert stream.count == whole.size
        lost = np.isnan(stream.history().d)
        assert lost.sum() == whole.size - mirror.mirrored
        assert lost.any() == missing
        np.testing.assert_allclose(stream.history().e[~lost], whole[~lost], atol=1e-4)
    np.testing.assert_allclose(whole, Room().play(outage + 60), atol=1e-5)


@pytest.mark.slow
def test_a_deleted_stream_comes_back_with_what_the_sound_has_learned(room, endpoint, client):
    with room.mirror(endpoint) as mirror:
        sound = [room.mirrored(mirror, 5)]
        client.delete("audio")
        sound += [room.mirrored(mirror, 2), room.mirrored(mirror, 3)]
    assert_shows(client.stream("audio"), sound[-1])
    np.testing.assert_allclose(np.concatenate(sound), Room().play(100), atol=1e-5)


@pytest.mark.slow
def test_a_second_bridge_waits_until_the_stream_is_free(room, endpoint, client, monkeypatch):
    second = Room()
    with room.mirror(endpoint) as first_mirror, second.mirror(endpoint) as mirror:
        before = room.mirrored(first_mirror, 1, blocks=7)
        monkeypatch.setattr(audio_mirror, "_IN_USE", np.inf)
        sound = [second.mirrored(mirror, 2)]
        assert "another program is feeding" in second.notes[0]
        assert client.stream("audio").count == before.size
        monkeypatch.setattr(audio_mirror, "_IN_USE", 0)
        sound.append(second.mirrored(mirror, 2))
    assert_shows(client.stream("audio"), np.concatenate([before, *sound]))


@pytest.mark.slow
def test_several_channels_keep_their_places(endpoint, client):
    spec = SPEC | {"inputs": 2, "outputs": 2}
    canceller = Canceller(Filter(**spec), Wiring([2, 0], [1, 3], [], [1, 0]), FRAMES)
    heard = np.random.default_rng(0).uniform(-0.1, 0.1, (20 * FRAMES, 4)).astype(np.float32)
    heard[:, [1, 3]] = heard[:, [2, 0]] * [0.5, -0.2]
    out = np.empty((len(heard), 2), np.float32)
    with closing(Mirror(canceller, partial(Client, endpoint, 60), "audio", pytest.fail)) as mirror:
        for at in range(0, len(heard), FRAMES):
            canceller(heard[at : at + FRAMES], out[at : at + FRAMES])
        mirror.catch_up()
    _, e = Filter(**spec).process(heard[:, [2, 0]], heard[:, [1, 3]])
    np.testing.assert_allclose(out[:, ::-1], e, atol=1e-5)
    assert_shows(client.stream("audio"), e)


@pytest.mark.slow
@pytest.mark.parametrize("replace", [False, True])
def test_a_stream_with_another_spec_is_replaced_only_if_asked(room, endpoint, client, replace):
    client.open("audio", **SPEC | {"taps": 512})
    with room.mirror(endpoint, replace=replace) as mirror:
        room.mirrored(mirror, 2)
    assert client.stream("audio").spec["taps"] == (1024 if replace else 512)
    assert ["--replace" in note for note in room.notes] == [True] * (not replace)


@pytest.mark.parametrize(
    ("flags", "wiring"),
    [
        (((), (), None, 0), FROM_INPUT),
        (((), (1,), (), 0), Wiring([1], [0], [], [])),
        (((), (), (2,), 1), FROM_FILE),
        (((1, 2), (), (1, 2), 0), Wiring([0, 1], [2], [], [0, 1])),
    ],
)
def test_default_channels(flags, wiring):
    assert _wiring(*flags) == wiring


@pytest.mark.parametrize(
    ("words", "cause"),
    [("--x 1 --d 1", "named once"), ("--d 2 --d 3 --e 1", "once for each"), ("--stream a/b", "/")],
)
def test_wrong_flags_are_explained(words, cause):
    result = run(f"bridge audio {words}")
    assert result.exit_code == 1
    assert cause in result.stderr


@pytest.mark.parametrize(
    "keys", [{"on_divergence": "stop"}, {"dtype": "complex64"}, {"bank": 2}, {"inputs": 2}]
)
def test_specs_that_cannot_serve_sound_are_refused(keys):
    with pytest.raises(Refused, match=next(iter(keys)).replace("_", "-")):
        _spec(keys, FROM_INPUT, RATE, 0.04)


@pytest.mark.slow
def test_the_command_on_a_virtual_device_through_a_killed_service():
    needs(shutil.which("pulseaudio") and find_library("portaudio"), "PulseAudio and PortAudio")
    script = Path(__file__).parents[1] / "scripts" / "audio"
    command = [sys.executable, script, "--seconds", "6", "--latency-ms", "200"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["samples"] >= 6 * RATE
    assert report["samples"] >= report["stream_count"] >= report["mirrored"] >= 1.5 * RATE
    assert report["dropouts"] or report["reduction_db"] > 20  # a dropout moves the echo
