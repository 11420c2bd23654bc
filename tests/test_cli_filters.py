"""`replay` and `watch` with filters that are not one real input and one real output."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from commands import report, run, saved_results
from livetaps import Filter
from livetaps_client.terminal.view import StreamView
from signals import noise, through

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def table(path, **columns):
    np.savetxt(
        path, np.column_stack(list(columns.values())), delimiter=",", header=",".join(columns), comments=""
    )


@pytest.fixture
def radio():
    x = noise(1500) + 1j * noise(1500, 1)
    return x, through([1, 0.5j], x) + 0.01 * noise(1500, 2)


@pytest.mark.slow
def test_pairs_of_columns_are_complex_signals(radio, route):
    x, d = radio
    table("iq.csv", xi=x.real, xq=x.imag, di=d.real, dq=d.imag)
    y, e = Filter("lms", taps=2, dtype="complex128").process(x, d)
    got = report("replay iq.csv --algorithm lms --taps 2 --dtype complex128 --out o.npz", *route)
    assert_allclose(saved_results(), [y, e], atol=1e-9)
    assert_allclose(got["weights"], [[1, 0], [0, 0.5]], atol=0.01)
    assert got["mse"] == pytest.approx(np.mean(abs(e) ** 2))
    assert got["reduction_db"] == pytest.approx(10 * np.log10(d.var() / e.var()))
    assert "two columns" in run("replay iq.csv --dtype complex128 --x 1 --d 3-4").stderr


@pytest.mark.slow
@pytest.mark.parametrize("path", ["past.npz", "past.csv", "past.parquet"])
def test_a_complex_export_replays_as_it_ran(radio, client, path):
    _, e = client.open("radio", "lms", taps=2, dtype="complex128").process(*radio)
    report(f"export radio --out {path} --to", client.endpoint)
    report(f"replay {path} --algorithm lms --taps 2 --out o.npz")
    assert_allclose(saved_results()[1], e, atol=1e-9)


def test_a_bank_shares_out_the_columns(route):
    x, d = noise(2000).reshape(2, 500, 2)
    table("two.csv", x1=x[:, 0], x2=x[:, 1], d1=d[:, 0], d2=d[:, 1])
    flags = "--algorithm nlms --taps 3 --x 1-2 --d 3-4"
    report(f"replay two.csv {flags} --bank 2 --out o.npz", *route)
    assert_allclose(saved_results(), Filter("nlms", taps=3, bank=2).process(x, d), atol=1e-9)
    assert "each of the bank's 3 members" in run(f"replay two.csv {flags} --bank 3").stderr


def test_a_banks_export_replays_as_it_ran(client):
    _, e = client.open("pair", "nlms", taps=3, bank=2).process(*noise(2000).reshape(2, 500, 2))
    report("export pair --out past.csv --to", client.endpoint)
    report("replay past.csv --algorithm nlms --taps 3 --bank 2 --out o.npz")
    assert_allclose(saved_results()[1], e, atol=1e-9)


def test_tones_need_no_x(route):
    hum = np.sin(2 * np.pi * 50 * np.arange(5000) / 1000)
    table("hum.csv", v=hum)
    got = report("replay hum.csv --tones 50 --rate 1000 --out o.npz", *route)
    assert got["spec"]["taps"] is None
    assert saved_results()[1][-1000:].std() < 0.01


def test_the_default_needs_no_tuning_far_from_zero():
    x = 1000 + noise(3000)
    table("plant.csv", x=x, d=through([0.5, -0.3], x) + 0.01 * noise(3000, 1) + 20)
    got = report("replay plant.csv")
    assert got["spec"]["algorithm"] == "auto"
    assert_allclose(got["weights"][:3], [0.5, -0.3, 0], atol=0.005)


def test_watch_draws_complex_weights_and_a_filter_with_no_step():
    view = StreamView("radio")
    view.take("stats", Filter("lms", taps=2).stats | {"mu": None})
    view.take("errors", {"at": 0, "e": np.array([3j, 4], np.complex64)})
    view.take("weights", {"weights": np.array([3 + 4j, 1])})
    picture = "\n".join(line.plain for line in view.frame(100, 30))
    assert "as magnitudes" in picture
    assert " 5┤" in picture
    assert "mu" not in view.status()
