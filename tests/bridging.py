"""Bridges in processes of their own."""

import logging
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

from waiting import eventually

PATIENCE = 60  # seconds, which may include compiling a filter


@contextmanager
def tidy_stack():
    """A bridge that runs in this process sets up logging, which other tests must not inherit."""
    log = logging.getLogger("livetaps")
    with ExitStack() as stack:
        stack.callback(log.setLevel, log.level)
        stack.callback(logging.captureWarnings, False)
        yield stack


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Bridged:
    def __init__(self, words, *more, **options):
        command = [sys.executable, "-m", "livetaps_client", "bridge", *words.split(), *map(str, more)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )
        self.said = ""
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.said += line

    def says(self, pattern, times=1):
        eventually(lambda: len(re.findall(pattern, self.said)) >= times or not self._reader.is_alive())
        found = re.findall(pattern, self.said)
        assert len(found) >= times, self.said
        return found[-1]

    def end(self, number=signal.SIGINT):
        """Its status."""
        self.process.send_signal(number)
        self._reader.join(PATIENCE)
        assert "Traceback" not in self.said
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.said)
        self.process.kill()
        self._reader.join()
        self.process.__exit__(None, None, None)
