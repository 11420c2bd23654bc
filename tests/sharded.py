"""A front and its shards, each in a thread."""

import os
import threading
from contextlib import contextmanager
from itertools import count

from livetaps.server import Server
from livetaps.sharding.front import Front
from livetaps.sharding.placement import Address, shard_of
from livetaps.store import folder
from livetaps.store.disk import Disk

ANY_PORT = "tcp://127.0.0.1:*"


def name_on(index, stem="s", shards=2):
    return next(name for n in count() if shard_of(name := f"{stem}{n}", shards) == index)


class Sharded:
    def __init__(self, front, size, options):
        self.front, self.size, self.options = front, size, options
        self.endpoint, self.publish, self.feed = front.endpoint, front.publish, front.feed
        self.shards, self.threads, self.thaw = {}, {}, threading.Event()
        self.run(front)

    def run(self, part):
        self.threads[part] = thread = threading.Thread(target=part.run)
        thread.start()

    def end(self, part):
        part.stop()
        self.threads.pop(part).join()

    def start(self, index, bind=ANY_PORT, **options):
        """It takes over from any other, which is left running."""
        self.shards[index] = shard = Server(bind, shard=(index, self.size), **self.options | options)
        self.run(shard)
        self.front.place(index, Address(shard.endpoint, shard.publish, shard.feed))

    def take_down(self, index):
        self.end(self.shards[index])
        self.front.place(index, None)

    def freeze(self, index):
        """Its loop stands still until `thaw` is set, as a stopped process's would."""
        frozen = threading.Event()
        self.shards[index].call_soon(lambda: (frozen.set(), self.thaw.wait()))
        frozen.wait()


@contextmanager
def sharded(state, size=2, bind=ANY_PORT, webhook=None, **options):
    lock = folder.claim(state, Disk())
    service = Sharded(Front(bind, shards=size, webhook=webhook, **options), size, options | {"state": state})
    try:
        for index in range(size):
            service.start(index)
        yield service
    finally:
        service.thaw.set()
        if service.front in service.threads:
            service.end(service.front)
        for part in service.threads:
            part.stop()
        for thread in service.threads.values():
            thread.join()
        os.close(lock)
