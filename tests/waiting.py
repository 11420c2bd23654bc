"""Waiting for what another thread or process does."""

import time


def eventually(condition, seconds=60):
    """Its first true value. The wait may include compiling a filter."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
