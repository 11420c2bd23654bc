import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

from commands import run
from livetaps.rules import rule_for
from livetaps.spec import resolve
from livetaps_client.picture.sheet import draw_sheet
from livetaps_client.picture.trace import Envelope, Trace

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

PLAIN = {"algorithm": "nlms", "taps": 8}


def texts_of(path):
    return [text.text.strip() for text in ElementTree.parse(path).iterfind(".//{*}text")]


def drawn(keys, samples=300, scale=1.0):
    """The texts in a sheet of noise."""
    spec, rng = resolve(keys), np.random.default_rng(0)
    trace = Trace(spec, "noise", [], [], spec["rate"])
    shapes = trace.shapes

    def noise(*shape):
        return rng.random(shape).astype(spec["dtype"]) * scale

    trace.add_input(noise(samples, shapes.inputs))
    d = noise(samples, shapes.targets or shapes.outputs)
    trace.add(
        d.round() if shapes.classes else d, noise(samples, shapes.outputs), noise(samples, shapes.outputs)
    )
    draw_sheet(trace, noise(*shapes.members, *rule_for(spec).weights_shape), Path("p.svg"))
    return texts_of("p.svg")


@pytest.mark.parametrize("block", [1, 37, 1000])
def test_an_envelope_loses_no_peak_however_it_is_cut(block):
    signal = np.random.default_rng(0).standard_normal((1000, 2))
    signal[::7] = np.nan
    envelope = Envelope(2, spans=16)
    for at in range(0, 1000, block):
        envelope.add(signal[at : at + block])
    spans = np.split(signal, range(64, 1000, 64))
    _, least, greatest = envelope.extremes()
    assert_array_equal(least.T, [np.nanmin(span, axis=0) for span in spans])
    assert_array_equal(greatest.T, [np.nanmax(span, axis=0) for span in spans])
    assert_allclose(envelope.means(1)[1].T, [np.nanmean(span, axis=0) for span in spans])


def test_a_trace_does_not_grow():
    trace, block = Trace(resolve(PLAIN), "", [], [], None), np.ones((50_000, 1))
    tracemalloc.start()
    for _ in range(100):
        trace.add_input(block)
        trace.add(block, block, block)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * block.nbytes


def test_replay_draws_names_as_text():
    x = np.random.default_rng(0).standard_normal(200)
    names = [r"$\bad{$", "<b>&x</b>"]
    np.savetxt("$a_$.csv", np.c_[x, 2 * x], delimiter=",", header=",".join(names), comments="")
    assert run("replay $a_$.csv --algorithm nlms --taps 4 --rate 100 --plot p.svg").exit_code == 0
    texts = texts_of("p.svg")
    assert {names[0], f"Signals of {names[1]}", "time (s)", "Learning curve", "frequency (Hz)"} <= {*texts}
    assert any(text.startswith("$a_$.csv: nlms") for text in texts)
    assert ".png, .svg, .pdf" in run("replay $a_$.csv --plot p.gif").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "text"),
    [("--bias", "Error"), ("--epochs 3", "epoch"), ("--x x --no-d", "y, the output")],
)
def test_the_strips_suit_the_run(flags, text):
    x = np.random.default_rng(0).standard_normal(200)
    np.savez("r.npz", x=x, d=x + 100)
    assert run(f"replay r.npz --algorithm nlms --plot p.svg {flags}").exit_code == 0
    assert text in texts_of("p.svg")


@pytest.mark.slow
def test_png_and_pdf():
    np.savez("r.npz", x=np.sin(np.arange(99)), d=np.cos(np.arange(99)))
    for name in ("p.PNG", "p.pdf"):
        assert run("replay r.npz --algorithm nlms --plot", name).exit_code == 0
    assert imread("p.PNG").std() > 0.05
    assert Path("p.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (PLAIN | {"dtype": "complex64", "outputs": 2}, "magnitude"),
        (PLAIN | {"algorithm": "cma", "dtype": "complex128"}, "imaginary part"),
        (PLAIN | {"bank": 300, "inputs": 2}, "Final impulse responses (the first 256 of 600)"),
        (PLAIN | {"taps": 1, "inputs": 3}, "Final weights"),
        (PLAIN | {"predict": 2, "polynomial": 2}, "The taps' impulse response"),
        ({"algorithm": "lms", "tones": [50], "harmonics": 3, "rate": 1000}, "Final tones"),
        ({"algorithm": "mlp", "taps": 4, "bank": 2}, "Final weights of the first layer (first member)"),
        ({"algorithm": "bayes", "inputs": 2, "labels": ["$a$", "b"]}, "$a$"),
        ({"algorithm": "pca", "inputs": 4, "components": 2}, "Principal components"),
    ],
    ids=str,
)
def test_each_kind_has_its_view(keys, text):
    assert text in drawn(keys)


@pytest.mark.slow
@pytest.mark.parametrize(("samples", "scale"), [(1, 1.0), (50, 0.0), (50, np.nan), (5000, 1e307)])
def test_odd_signals_are_still_drawn(samples, scale):
    assert "Learning curve" in drawn(PLAIN, samples, scale)
