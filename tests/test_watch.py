"""The terminal monitor's learning curve and drawing."""

import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rich.cells import cell_len
from rich.console import Console

from livetaps.spec import resolve
from livetaps_client.terminal.curve import BUCKETS, LearningCurve
from livetaps_client.terminal.plots import MARGIN, Plot
from livetaps_client.terminal.shell import command_line
from livetaps_client.terminal.view import StreamView

STATS = {"count": 1000, "mu": 0.5, "mse": 0.01, "reduction_db": 20.0, "skipped": 0, "frozen": False}
STATS |= {"state": "steady", "novelty": 0.5, "stalled": False, "alerts": []}


def test_the_curve_is_the_power_of_the_errors_however_they_are_cut():
    random = np.random.default_rng(0)
    e = random.standard_normal((16 * BUCKETS, 2))
    e[::5, 0] = np.nan
    curve = LearningCurve()
    for part in np.split(np.arange(len(e)), np.unique(random.integers(1, len(e), 50))):
        curve.add(700 + part[0], e[part])
    assert (curve.start, curve.end, curve.missed) == (700, 700 + len(e), 0)
    assert_allclose(curve.levels(64), 10 * np.log10(np.nanmean(e.reshape(64, -1) ** 2, axis=1)))


def test_errors_that_were_missed_leave_a_hole():
    curve = LearningCurve()
    curve.add(0, np.ones(100))
    curve.add(200, np.full(100, 10.0))
    assert_allclose(curve.levels(3), [0, np.nan, 20])
    assert curve.missed == 100


def test_an_old_curve_scrolls_and_a_new_stream_starts_afresh():
    curve = LearningCurve(seconds=0)
    for at in range(0, 10 * BUCKETS, 100):
        curve.add(at, np.full(100, 1.0 if at < BUCKETS else 0.1))
    assert curve.end - curve.start <= 2 * BUCKETS
    assert_allclose(curve.levels(10), -20)
    curve.add(0, np.ones(10))
    assert (curve.start, curve.end) == (0, 10)


def test_a_falling_curve_runs_from_the_top_left_to_the_bottom_right():
    *body, _, scale = (line.plain for line in Plot(50, 7).curve(np.linspace(0, -40, 80), 0, 9000))
    assert [row[: MARGIN - 1].strip() for row in body] == ["0 dB", "-10 dB", "-20 dB", "-30 dB", "-40 dB"]
    assert (body[0][MARGIN] != " ", body[0][-1], body[-1][MARGIN], body[-1][-1] != " ") == (
        True,
        " ",
        " ",
        True,
    )
    assert scale.split() == ["0", "sample", "9,000"]


def test_one_large_tap_among_thousands_is_drawn():
    taps = np.zeros(8000)
    taps[6100] = 0.7
    top = Plot(MARGIN + 40, 7, ascii_only=True).stems(taps, "tap")[0].plain
    assert (top.split()[0], top.index("*")) == ("0.7+", MARGIN + 30)


def view_of(name="room", e=(1.0, 0.1, 0.01), weights=(0.5, -0.25)):
    view = StreamView(name)
    view.spec = resolve({"algorithm": "nlms", "taps": len(weights)})
    view.take("stats", STATS)
    view.take("errors", {"at": 0, "e": np.array(e)})
    view.take("weights", {"weights": np.array(weights)})
    view.take("events", {"at": 1, "event": "refused", "message": name})
    return view


def drawn(view, width, height, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    Console(file=file, width=width, height=height, force_terminal=False).print(view)
    file.seek(0)
    return file.read()


@pytest.mark.parametrize("width", [1, 19, 20, 33, 80, 300])
def test_the_picture_fits_any_terminal(width):
    for height in (*range(1, 26), 90):
        lines = drawn(view_of("部屋" * 30), width, height).splitlines()
        assert len(lines) <= height
        assert max(map(cell_len, lines)) <= width


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, 1e308, -1e-320])
def test_extreme_values_are_drawn(value):
    picture = drawn(view_of(e=[value] * 3, weights=[value, -value]), 80, 24, "ascii")
    assert "Learning curve" in picture
    assert "Taps" in picture


def test_a_name_stays_text():
    picture = drawn(view_of("[bold red]x[/]\x1b[2J:smile:"), 80, 24)
    assert picture.count("[bold red]x[/]\\x1b[2J:smile:") == 2
    assert "\x1b" not in picture


def test_the_reduction_is_seen_to_grow():
    view = view_of(e=np.ones(1000))
    for count in range(0, 1001, 10):
        view.take("stats", STATS | {"count": count, "reduction_db": count / 50})
    title, bars = drawn(view, 80, 24).splitlines()[2:4]
    assert "from 0 to 20 dB" in title
    assert "".join(dict.fromkeys(bars.strip())) == "▁▂▃▄▅▆▇█"


def test_a_stream_in_trouble_is_explained():
    view = view_of()
    view.take("stats", STATS | {"alerts": ["accuracy"], "accuracy": 0.625, "novelty": 7.0, "speed": 48e3})
    title, figures, why = drawn(view, 120, 24).splitlines()[:3]
    assert title.startswith("room   steady+alert   48.0k/s")
    assert "accuracy 62.5%   mu 0.5   novelty 7" in figures
    assert why.startswith("Past your threshold on accuracy (0.625)")
    view.away = True
    assert view.line() == "room: the service is away; waiting for it"


def test_only_a_lone_dash_is_standard_input():
    assert command_line("replay", [Path("-")], {"taps": 4}) == "livetaps replay - --taps 4"
    assert command_line("replay", [Path("-x.csv")], {}) == "livetaps replay ./-x.csv"
