"""The dashboard in Chromium."""

import re

import numpy as np
import pytest

from browsers import browser  # noqa: F401
from conftest import running
from dashboards import AWKWARD, TOKEN, dashboard, feed
from livetaps_client import Client
from waiting import eventually

pytestmark = pytest.mark.slow
sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)

BREACH = re.compile("(?!Applying inline style).*Content Security Policy")  # styles vary with plotly's version


@pytest.fixture
def page(browser):  # noqa: F811
    """It fails the test on any script error, dialog, breach of the policy or request to another host."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: BREACH.match(line.text) and faults.append(line.text))
    page.on(
        "request", lambda sent: re.match(r"https?://(?!127\.0\.0\.1:)", sent.url) and faults.append(sent.url)
    )
    yield page
    page.close()
    assert faults == []


def plotted(page, title):
    plot = page.locator(".chart", has=page.get_by_role("heading", name=title, exact=True)).locator(
        ".js-plotly-plot"
    )
    return plot.evaluate("plot => plot.data[0].y")


def test_a_stream_appears_converges_and_is_steered(page, endpoint, client):
    with dashboard(endpoint) as address:
        page.goto(address)
        expect(page.get_by_text("No streams yet")).to_be_visible()
        stream = client.open("plant", "nlms", taps=4, mu=0.1, settings={"silence": 600})
        expect(page.locator("a.row .badge")).to_have_text("converging")
        feed(stream, 20_000)
        expect(page.locator("a.row .badge")).to_have_text("steady")
        page.click("a.row")
        assert plotted(page, "Taps") == stream.weights.tolist()
        assert plotted(page, "Learning curve")[-1] == pytest.approx(-40, abs=3)

        page.click("#freeze")
        expect(page.locator("#state")).to_have_text("frozen")
        assert stream.stats["frozen"]
        page.fill("#mu", "-1")
        page.press("#mu", "Enter")
        expect(page.locator("#outcome")).to_contain_text("Refused: mu must be")
        page.select_option("#schedule", "inverse")
        page.press("#mu", "Enter")
        expect(page.locator("#spec")).to_contain_text("inverse:start=0.1")

        page.click("#reset")
        page.click("#keep")
        with page.expect_download() as download:
            page.get_by_text("Download weights").click()
        assert np.loadtxt(download.value.path()) == pytest.approx([0.5, -0.3, 0.1, 0], abs=0.01)
        page.click("#reset")
        page.click("#really-reset")
        expect(page.locator("#events")).to_contain_text("the filter was reset")
        assert not stream.weights.any()


def test_the_page_recovers_when_the_service_returns(page, tmp_path):
    with running(state=tmp_path) as server, Client(server.endpoint) as client:
        endpoint = server.endpoint
        feed(client.open("plant", "nlms", taps=4), 100)
    with dashboard(endpoint) as address:
        page.goto(f"{address}#stream=plant")
        for samples in (200, 300):
            expect(page.locator("#away")).to_contain_text("The service is away")
            with running(endpoint, state=tmp_path), Client(endpoint) as client:
                expect(page.locator("#away")).to_be_hidden()
                feed(stream := client.stream("plant"), 100, seed=samples)
                expect(page.locator("#facts")).to_contain_text(f"Samples{samples}")
                eventually(lambda stream=stream: plotted(page, "Taps") == stream.weights.tolist())
    expect(page.locator("#away")).to_contain_text("The dashboard does not answer")


def test_names_stay_text_and_open_on_a_phone_behind_a_token(page, endpoint, client):
    for name in AWKWARD:
        feed(client.open(name, "nlms", taps=4), 100)
    labels = [AWKWARD[0], "<b>&amp;</b>"]
    client.open("classes", "bayes", taps=2, classes=2, labels=labels)
    page.set_viewport_size({"width": 360, "height": 740})
    with dashboard(endpoint, token=TOKEN) as address:
        page.goto(address)
        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        expect(page.locator("#wrong-token")).to_be_visible()
        page.fill("#token", TOKEN)
        page.press("#token", "Enter")
        for name in [*AWKWARD, "classes"]:
            page.click(".brand")
            page.fill("#search", name)
            expect(page.locator("a.row .name")).to_have_text([name])
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            page.click("a.row")
            expect(page.locator("#details")).to_be_visible()
            assert page.text_content("#name") == name
            assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator(".legendtext").last).to_have_text(labels[1])
        assert page.locator(".legendtext").all_text_contents()[-2:] == labels
        assert page.locator("img").count() == 0


def test_only_the_rows_in_sight_of_a_thousand_are_drawn(page, endpoint, client):
    for index in range(1000):
        client.open(f"sensor {index:03}", "nlms", taps=4)
    with dashboard(endpoint) as address:
        page.goto(address)
        expect(page.get_by_text("All 1,000")).to_be_visible()
        page.locator("#scroller").evaluate("list => list.scrollTop = list.scrollHeight")
        expect(page.get_by_text("sensor 999")).to_be_in_viewport()
        assert page.locator("a.row").count() < 40
        page.click("[data-sort=stream]")
        page.click("[data-sort=stream]")
        expect(page.locator("a.row .name").first).to_have_text("sensor 999")


def test_a_stream_with_times_has_an_axis_of_dates(page, endpoint, client):
    x = np.random.default_rng(0).standard_normal(6000)
    client.open("plant", "nlms", taps=4, rate=100).process(x, x + x[::-1] / 9, t="2025-06-15T12:00Z")
    with dashboard(endpoint) as address:
        page.goto(address)
        page.click("a.row")
        curve = page.locator(".js-plotly-plot").first
        assert curve.evaluate("plot => plot.data[0].x[0]").startswith("2025-06-15T12:00:00")
        expect(curve).to_contain_text("12:00:30")
        expect(page.locator("#facts")).to_contain_text("12:00:59 UTC")
