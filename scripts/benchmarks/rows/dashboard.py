"""The dashboard in Chromium: how far behind it is, how soon it answers, and what it costs the service."""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from importlib.util import find_spec
from random import Random
from urllib.parse import urlsplit

from benchmarks import Row, Run, duel
from benchmarks.rows.monitoring import SAMPLES, beside, crowded
from benchmarks.service import dealer, exchange, opened, push

TURNS = 2
_SEEN = "([selector, text]) => document.querySelector(selector)?.textContent === text"


def dashboard(stack: ExitStack, endpoint: str) -> str:
    command = [sys.executable, "-m", "livetaps_client", "dashboard", "--port", "0", "--to", endpoint]
    child = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(child.terminate)
    return re.search(r"http://\S+", child.stdout.readline())[0]


def overview(stack: ExitStack):
    """A client of a service with 1,000 live streams, and a page that shows them by name."""
    from playwright.sync_api import sync_playwright

    client, driver = crowded(stack), stack.enter_context(sync_playwright())
    loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=[loopback_only])
    stack.callback(browser.close)
    page = browser.new_page()
    page.goto(dashboard(stack, client.endpoint))
    page.click("[data-sort=stream]")
    return client, page


def lag(stack: ExitStack) -> tuple[Run, Run]:
    """From a push until the page shows it. Each begins just too late for the overview before."""
    client, page = overview(stack)
    probe = client.open("a probe", "nlms", taps=32, settings={"silence": 3600})

    def ours() -> None:
        for _ in range(TURNS):
            probe.process(0.0, 0.0)
            page.wait_for_function(_SEEN, arg=["a.row .note", f"nlms, 32 taps · {probe.count:,} samples"])

    return ours, partial(time.sleep, TURNS)


def sorting(stack: ExitStack) -> tuple[Run, Run]:
    page = overview(stack)[1]

    def ours() -> None:
        for first in ("s999", "s0") * (TURNS // 2):
            page.dispatch_event("[data-sort=stream]", "click")
            page.wait_for_function(_SEEN, arg=["a.row .name", first])

    return ours, partial(time.sleep, TURNS / 5)


def look(ready, address: str) -> None:
    """Asks as the page does. Its drawing is left out, since a browser is not on the service's cores."""
    connection = HTTPConnection(urlsplit(address).netloc)  # kept open, as a browser's is
    while True:
        connection.request("GET", "/api/stream?name=bench")
        if b'"charts"' in connection.getresponse().read():
            ready.set()
        time.sleep(0.4)


def throughput(stack: ExitStack) -> tuple[Run, Run]:
    endpoints = [opened(stack) for _ in range(2)]
    beside(stack, look, dashboard(stack, endpoints[0]))
    ours, theirs = (
        partial(exchange, dealer(stack, each), push(4096), SAMPLES // 4096, 16) for each in endpoints
    )
    return ours, theirs


def rows(_: Random) -> Iterator[Row]:
    yield duel("dashboard: throughput of the stream in view", "unwatched", 0.9, SAMPLES, throughput)
    has_browser = shutil.which("chromium") and find_spec("playwright")
    for row in (
        duel("dashboard: lag, 1,000 live streams", "a second", 1, TURNS, lag, unit="push"),
        duel("dashboard: sorting 1,000 live streams", "0.2 s", 1, TURNS, sorting, unit="click"),
    ):
        yield row if has_browser else replace(row, line_up=lambda _: "Chromium with Playwright")
