"""The page that `livetaps analyze --report` writes."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

import livetaps
from browsers import browser  # noqa: F401
from commands import report
from livetaps_client.explain.trial import try_lms
from signals import PLANT, noise, through

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

N = 3000
X = lfilter([1], [1, -0.7], noise(N))
D = through(PLANT, X) + 0.1 * noise(N, seed=1)
MARKUP = ["</svg><script>alert(1)</script>", "$\\x{$ <b>中"]


def test_lms_is_measured_from_full_taps_and_past_missing_samples():
    d = np.where(np.arange(N) % 7, D, np.nan)
    blocks = ((X[at : at + 700, None], d[at : at + 700, None]) for at in range(0, N, 700))
    trial = try_lms(livetaps.analyze(X, d, taps=4).spec, 0.01, blocks)
    weights, squares = np.zeros(4), []
    for n in np.flatnonzero(~np.isnan(d))[2:]:
        u = X[n - 3 : n + 1][::-1]
        squares.append((e := d[n] - weights @ u) ** 2)
        weights = weights + 0.01 * e * u
    assert trial.path[-1] == pytest.approx(weights)
    assert np.cumsum(trial.errors * np.diff(trial.updates)) == pytest.approx(
        np.cumsum(squares)[trial.updates[1:] - 1]
    )


AWKWARD = {
    "one tap": (X, D, "--taps 1"),
    "complex": (X + 1j * noise(N, 2), 1j * D, "--taps 2"),
    "singular, two outputs": (np.c_[X, X], np.c_[D, X + 3], "--taps 3 --bias --x 1-2 --d 3-4"),
    "silence": (0 * X, 0 * D, "--taps 2"),
    "diverging": (X, D, "--taps 4 --algorithm lms --mu 5"),
    "tones": (X, D, "--d d --tones 50 --rate 1000"),
    "three samples": (X[:3], D[:3], "--taps 2"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("x", "d", "flags"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_recordings_are_drawn(x, d, flags):
    np.savez("r.npz", x=x, d=d)
    report(f"analyze r.npz --report r.html {flags}")
    text = Path("r.html").read_text(encoding="utf-8")
    assert text.count("<svg") == text.count("<figcaption>") >= 5


@pytest.mark.slow
def test_the_page_in_a_browser(browser):  # noqa: F811
    name = "<img src=x>.csv"
    columns, header = np.c_[X, noise(N, 2), np.roll(D, 40)], ",".join([*MARKUP, "d"])
    np.savetxt(name, columns, delimiter=",", header=header, comments="", encoding="utf-8")
    result = report("analyze --taps 6 --x 1-2 --d d --report r.html", name)
    address = Path("r.html").resolve().as_uri()
    for width, scheme in ((1200, "light"), (360, "dark")):
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
        seen = []
        page.on("request", lambda request, seen=seen: seen.append(request.url))
        page.on("console", lambda message, seen=seen: seen.append(message.text))
        page.goto(address)
        assert seen == [address]
        assert page.locator("script, img").count() == 0
        assert all(text in page.inner_text("dl") for text in (name, *MARKUP))
        assert page.inner_text("pre") == result["command"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        ink = page.evaluate("getComputedStyle(document.body).color")
        fills = page.eval_on_selector_all("svg text", "all => all.map(each => getComputedStyle(each).fill)")
        assert set(fills) == {ink}
        plots = page.locator("figure").all()
        assert len(plots) == 8
        for plot in plots:
            sentence = plot.locator("figcaption").inner_text()
            assert sentence.endswith(".")
            assert ". " not in sentence
            for axis in (1, 2):
                label = plot.locator(f"[id='matplotlib.axis_{axis}'] > [id^=text]").first
                assert any(c.isalpha() for c in label.text_content())
                assert label.is_visible()
        assert MARKUP[1] in plots[4].text_content()
