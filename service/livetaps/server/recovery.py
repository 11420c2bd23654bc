"""From a journal back to a stream, after a stop, a crash or damage. These functions block."""

import logging
from typing import Any

from livetaps import wire
from livetaps.errors import Damaged, Refused, Storage
from livetaps.server.replay import Replay, TornSnapshot
from livetaps.server.stream import Stream, new_epoch
from livetaps.store import Store
from livetaps.store.journal import Journal
from livetaps.store.records import Damage

log = logging.getLogger("livetaps.store")


def glance(journal: Journal) -> dict[str, Any] | None:
    """What `list` says of a stream that is not loaded yet: the true count, and the last snapshot's stats."""
    for chapter in reversed(journal.chapters):
        try:
            label, count = chapter.glance()
        except (Damage, OSError):
            continue
        summary: dict[str, Any] = wire.decode(label)["summary"]
        return summary | {"count": count}
    return None


def load(store: Store, journal: Journal) -> Stream | None:
    """None if the service died while creating the stream. A torn tail is trimmed; damage is left as it is."""
    for index, chapter in reversed(list(enumerate(journal.chapters))):
        try:
            replay = Replay(chapter)
            while replay.advance():
                pass
        except TornSnapshot:
            continue
        except Damage as error:
            raise Damaged(f"{error} of {chapter.path.relative_to(store.root)}") from None
        except (Refused, OSError) as error:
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
        store.cut_back(journal, index + 1, (replay.offset, replay.count), set_aside=True)
        stream = _resumed(store, journal, replay)
        stream.epoch = new_epoch()  # its count has gone back, which its writers must learn
        stream.snapshot()
        return stream
    store.cut_back(journal, 0, None, set_aside=True)
    return None


def _resumed(store: Store, journal: Journal, replay: Replay) -> Stream:
    label, chapter = replay.label, replay.chapter
    stream = Stream(
        label["summary"]["stream"], replay.filter, label["opened_with"], label["settings"], label["epoch"]
    )
    stream.attach(journal)
    chapter.end = chapter.durable = (replay.offset, replay.count)
    journal.synced = replay.count
    journal.resume(replay.snapshot_bytes, replay.work)
    if any(chapter.draft for chapter in journal.chapters):
        store.written(journal)
    return stream
