"""From a journal back to a stream, after a stop, a crash or damage. These functions block."""

import logging
import time
from itertools import islice
from typing import Any

from livetaps import wire
from livetaps.errors import Damaged, Refused, Storage
from livetaps.server.pulse import Pulse
from livetaps.server.replay import Replay, TornSnapshot
from livetaps.server.stream import Stream, new_epoch
from livetaps.spec import resolve
from livetaps.spec.settings import resolve_settings
from livetaps.store import Store
from livetaps.store.chapter import Chapter
from livetaps.store.journal import Journal
from livetaps.store.records import Damage

log = logging.getLogger("livetaps.store")


def glance(store: Store, journal: Journal) -> tuple[dict[str, Any] | None, Damaged | None]:
    """What `list` says of a stream that is not loaded yet (its count, and its last snapshot's stats).

    Also any damage that shows without loading it.
    """
    damage = None
    for chapter in reversed(journal.chapters):
        try:
            label, count = chapter.glance()
        except Damage as error:
            damage = damage or (None if chapter.draft else _damaged(store, chapter, error))
        except OSError:
            continue
        else:
            return wire.decode(label)["summary"] | {"count": count}, damage
    return None, damage


def needs_replay(journal: Journal) -> bool:
    """Whether anything follows the last snapshot of a stream that is not loaded."""
    try:
        return len(list(islice(journal.chapters[-1].records(), 3))) != 2
    except (Damage, OSError):
        return False


def load(store: Store, journal: Journal) -> Stream | None:
    """None if the service died while creating the stream. A torn tail is trimmed; damage is left as it is."""
    for index, chapter in reversed(list(enumerate(journal.chapters))):
        try:
            if chapter.draft and index and _falls_short(journal.chapters[index - 1], chapter.at):
                continue
            replay = Replay(chapter)
            while replay.advance():
                pass
        except TornSnapshot:
            continue
        except Damage as error:
            raise _damaged(store, chapter, error) from None
        except (Refused, OSError) as error:
            journal.check_owner()
            raise Storage(f"cannot read {chapter.path.relative_to(store.root)}: {error}") from None
        if index < len(journal.chapters) - 1 or replay.offset < chapter.end[0]:
            log.warning(
                "%s: trimmed a torn write after sample %d.", replay.label["summary"]["stream"], replay.count
            )
            store.cut_back(journal, index + 1, (replay.offset, replay.count), set_aside=False)
        return _resumed(store, journal, replay)
    store.cut_back(journal, 0, None, set_aside=False)
    return None


def repair(store: Store, journal: Journal) -> Stream | None:
    """Go back to the last good sample, or None if there is none. What is cut off is first copied aside."""
    for index, chapter in reversed(list(enumerate(journal.chapters))):
        replay = None
        try:
            replay = Replay(chapter, trust_mark=False)
            while replay.advance():
                pass
        except (Damage, TornSnapshot):
            if replay is None:
                continue
        except OSError:
            journal.check_owner()
            raise
        store.cut_back(journal, index + 1, (replay.offset, replay.count), set_aside=True)
        stream = _resumed(store, journal, replay)
        stream.epoch = new_epoch()  # its count has gone back, which its writers must learn
        stream.snapshot()
        return stream
    store.cut_back(journal, 0, None, set_aside=True)
    return None


def _falls_short(chapter: Chapter, count: int) -> bool:
    """A power cut can spare a draft but not the pushes before it, which could then not be repeated."""
    try:
        ends = [record.at + record.samples for record in chapter.records()]
    except Damage:
        return False
    return bool(ends) and not chapter.draft and ends[-1] < count


def _damaged(store: Store, chapter: Chapter, error: Damage) -> Damaged:
    return Damaged(f"{error} of {chapter.path.relative_to(store.root)}")


def _resumed(store: Store, journal: Journal, replay: Replay) -> Stream:
    label, chapter = replay.label, replay.chapter
    origin = label["opened_with"]
    if "algorithm" in origin:  # this version may have more keys, and the same spec must still resume it
        origin = resolve(origin)
    settings = resolve_settings(label["settings"])
    stream = Stream(label["summary"]["stream"], replay.filter, origin, settings, label["epoch"])
    stream.pulse = Pulse(stream.count, time.monotonic(), label.get("pause", 0.0))
    stream.timeline, stream.numbering = replay.timeline, replay.numbering
    stream.join, stream.serial = replay.join, replay.serial
    stream.attach(journal)
    chapter.settle((replay.offset, replay.count))
    journal.synced = replay.count
    journal.resume(replay.snapshot_bytes, replay.offset, replay.work)
    store.written(journal)  # it may have a draft to finish, a mark to write or a limit to meet
    return stream
