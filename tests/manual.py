"""The README and the pages under docs/, parsed, and the files that their examples take to be the reader's."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import soundfile
from markdown_it import MarkdownIt

from signals import noise, through

ROOT = Path(__file__).parents[1]
PAGES = sorted(str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")))


@cache
def tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def fences(page, language=None):
    return [token for token in tokens(page) if token.type == "fence" and language in (None, token.info)]


def code_spans(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def links(page):
    return [token.attrs[key] for token in tokens(page) for key in ("href", "src") if key in token.attrs]


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    headings = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(fence):
    """A block's lines without their prompts, each with the output that a `console` block shows below it."""
    text = fence.content.replace("\\\n", "")
    if fence.info == "console":
        return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
    return [(line, None) for line in text.splitlines()]


X = 0.1 * noise(4000)
D = through([0, 0.5, -0.3, 0.1], X) + 0.001 * noise(len(X), 1)
SECONDS = np.arange(len(X)) / 100
PLANT = {"time": SECONDS, "flow": (5 + X).round(2), "temperature": (20 + D).round(2)}
FEATURES = {f"band{n}": noise(100, n) for n in range(4)}


def audio(signal):
    return lambda path: soundfile.write(path, signal, 16_000)


def table(**columns):
    return pl.DataFrame(columns).write_csv


def dated(signal, seconds):
    times = np.datetime64("2026-03-01") + (1000 * seconds).astype("timedelta64[ms]")
    return table(time=times, value=signal)


def night(path):
    import edfio

    ecg, eeg = edfio.EdfSignal(X, 200, label="ECG"), edfio.EdfSignal(D[::2], 100, label="EEG C3")
    edfio.Edf([ecg, eeg]).write(path)


FILES = {
    "far.wav": audio(X),
    "mic.wav": audio(D),
    "plant.csv": table(**PLANT),
    "ecg.csv": table(ecg=D + np.sin(np.pi / 10 * np.arange(len(D)))),
    "sunspots.csv": table(count=D),
    "sonar.csv": table(**FEATURES, kind=np.where(FEATURES["band0"] > 0, "mine", "rock")),
    "new.csv": table(**FEATURES),
    "x.csv": dated(X, SECONDS),
    "d.csv": dated(D, 1.03 * SECONDS),
    "bench.xlsx": lambda path: pl.DataFrame(PLANT).write_excel(path, "Run 2"),
    "capture.bin": (30_000 * np.column_stack([X, D])).astype("<i2").tofile,
    "tx.iq": (X + 1j * X[::-1]).astype("<c8").tofile,
    "rx.iq": (D + 1j * D[::-1]).astype("<c8").tofile,
    "night.edf": night,
}
