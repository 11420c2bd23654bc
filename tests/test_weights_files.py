import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from commands import report, run
from livetaps import Filter
from livetaps.rules import rule_for
from livetaps.spec import resolve
from livetaps_client import Weights

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

FORMATS = ["csv", "npy", "npz", "wav"]
PLAIN = {"algorithm": "nlms", "taps": 4}
SPECS = [
    PLAIN,
    PLAIN | {"taps": 1},
    PLAIN | {"taps": 1, "inputs": 3},
    PLAIN | {"taps": 3, "inputs": 3, "bias": True, "delay": -2, "rate": 99.5},
    PLAIN | {"inputs": 2, "outputs": 3, "bank": 2, "bias": True, "dtype": "float32"},
    PLAIN | {"outputs": 2, "bias": True, "dtype": "complex128"},
    PLAIN | {"dtype": "complex64", "predict": 3},
    PLAIN | {"tones": [50, 60.5], "rate": 1000, "feedback": 2},
    {"algorithm": "mlp", "taps": 3, "hidden": [4, 2], "normalize": False},
    {"algorithm": "mlp", "taps": 3, "hidden": [], "labels": ["a */", "=b"]},
    {"algorithm": "pca", "inputs": 4, "components": 2},
    {"algorithm": "bayes", "inputs": 2, "classes": 3},
]


def drawn(keys):
    """What a stream's `get` would give, with values far beyond ±1 and far within."""
    spec, rng = resolve(keys), np.random.default_rng(0)
    rule, members = rule_for(spec), (spec["bank"],) if spec["bank"] else ()

    def values(shape):
        real, imaginary = rng.standard_normal((2, *shape)) * 10.0 ** rng.integers(-20, 20, shape)
        return (real + 1j * imaginary if "complex" in spec["dtype"] else real).astype(spec["dtype"])

    offset = values((*members, spec["outputs"])) if "offset" in rule.shown else None
    return {"spec": spec, "weights": values(members + rule.weights_shape), "offset": offset}


def read_for(path, state):
    return Weights.read(path).changes(state["spec"], state["weights"].shape, state["offset"] is not None)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("keys", SPECS, ids=str)
def test_a_round_trip_is_exact(keys, kind):
    state = drawn(keys)
    notes = Weights.of(state).write(f"w.{kind}")
    changes, _ = read_for(f"w.{kind}", state)
    assert_array_equal(changes["weights"], state["weights"])
    if state["offset"] is not None and kind == "npy":
        assert "offset" in notes[0]
    elif state["offset"] is not None:
        assert_array_equal(changes["offset"], state["offset"].ravel())


def test_other_tools_read_the_files_as_they_are():
    state = drawn(PLAIN | {"inputs": 2, "bias": True, "rate": 8000})
    for kind in FORMATS:
        Weights.of(state).write(f"w.{kind}")
    assert_array_equal(np.loadtxt("w.csv", delimiter=",").T, state["weights"])
    assert_array_equal(np.load("w.npy"), state["weights"])
    sound, rate = soundfile.read("w.wav")
    assert_array_equal(sound.T, state["weights"])
    assert rate == 8000


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-0.25\n2\n1\n",
        "0.5,-0.25,2,1\n",
        "weight\n0.5\n-0.25\n2\n1\n",
        "tap,weight\n0,0.5\n1,-0.25\n2,2\n3,1\n",
        "taps,Lag (samples)\n0.5,0\n-0.25,1\n2,2\n1,3\n",
        "name,value\nw0,0.5\nw1,-0.25\nw2,2\nw3,1\n",
        "1,0.5,\n2,-0.25,\n3,2,\n4,1,\n",
        "\ufeffLag;Weight\r\n0;0,5\r\n1;-0,25\r\n2;2\r\n3;1\r\n",
        '"# livetaps weights: taps=4",\n0.5,\n-0.25,\n2,\n1,\n',
    ],
)
def test_tables_from_elsewhere(text):
    Path("w.csv").write_bytes(text.encode())
    Weights.read("w.csv").apply(taps := Filter(**PLAIN))
    assert_array_equal(taps.weights, [0.5, -0.25, 2, 1])


@pytest.mark.parametrize("header", ["re,im\n", "I,Q\n", "w_re,w_im\n", ""])
def test_complex_tables_from_elsewhere(header):
    Path("w.csv").write_text(f"{header}1,-2\n0.5,3\n")
    changes, _ = read_for("w.csv", drawn(PLAIN | {"taps": 2, "dtype": "complex128"}))
    assert_array_equal(changes["weights"], [1 - 2j, 0.5 + 3j])


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("csv", {"taps": 5}, "taps is 5, but the filter's is 4"),
        ("wav", {"delay": 3}, "delay is 3, but the filter's is 0"),
        ("npz", {"bank": 2}, "bank is 2, but the filter's is none"),
        ("csv", {"algorithm": "mlp"}, "algorithm is mlp"),
        ("npy", {"taps": 2, "inputs": 2}, r"shape \(2, 2\), but the filter \(taps 4\) needs shape \(4,\)"),
        ("npy", {"dtype": "complex64"}, "complex weights, but the filter's dtype is float64"),
    ],
)
def test_a_mismatch_is_named(kind, change, message):
    Weights.of(drawn(PLAIN | change)).write(f"w.{kind}")
    with pytest.raises(ValueError, match=message):
        read_for(f"w.{kind}", drawn(PLAIN))


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("w.csv", "1\nnan\n2\n3\n", "tap 2 of column 1 is missing"),
        ("w.csv", "# livetaps weights: taps=x\n1\n", "taps must be"),
        ("w.csv", "tap,weight\n0,(1)\n1,(2)\n", "is not a number"),
        ("w.csv", "tap,weight\n0,\n1,\n", "missing"),
        ("w.csv", "tap\n0\n1\n", "no array of numbers"),
        ("w.npy", "1\n2\n", "as a NumPy array"),
        ("w.npz", "1\n2\n", "as NumPy arrays"),
        ("w.h", "", "extension must be one of"),
    ],
)
def test_a_bad_file_is_named(name, contents, message):
    Path(name).write_text(contents)
    with pytest.raises(ValueError, match=message):
        Weights.read(name)


def test_what_a_filter_cannot_take_is_noted():
    Weights.of(drawn(PLAIN | {"bias": True, "rate": 100})).write("w.csv")
    offset, rate = read_for("w.csv", drawn(PLAIN | {"rate": 200}))[1]
    assert "offset" in offset
    assert "rate of 100, but the filter's is 200" in rate


@pytest.fixture
def recording(in_a_scratch_folder):
    x = np.random.default_rng(1).standard_normal(500)
    d = lfilter([0, 0, 3, -2, 0.5], 1, x) + 7
    np.savez("r.npz", x=x, d=d)
    return x, d


@pytest.mark.parametrize("kind", ["csv", "npz", "wav"])
def test_replay_takes_taps_delay_and_offset_from_the_file(recording, kind):
    first = report(f"replay r.npz --algorithm nlms --taps 3 --delay 2 --bias --weights-out w.{kind}")
    second = report(f"replay r.npz --algorithm nlms --weights w.{kind} --frozen")
    assert (second["weights"], second["offset"]) == (first["weights"], first["offset"])
    assert second["spec"]["delay"] == 2
    assert second["mse"] < 1e-12


def test_replay_counts_the_taps_of_a_bare_array(recording, route):
    np.save("w.npy", [0, 0, 3, -2, 0.5])
    assert report("replay r.npz --algorithm nlms --weights w.npy --frozen", *route)["mse"] == pytest.approx(
        49
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--weights w.npy --taps 8", "needs shape (8,)"),
        ("--weights-out r.npz", "would replace"),
        ("--weights w.npy --weights-out w.npy", "would replace"),
        ("--weights-out o.csv --out o.csv", "would replace"),
        ("--weights-out w.mat", ".csv, .npy, .npz, .wav, .h"),
    ],
)
def test_replay_refuses_before_it_works(recording, flags, message):
    np.save("w.npy", np.ones(3))
    result = run(f"replay r.npz --algorithm nlms {flags}")
    assert result.exit_code
    assert message in result.stderr


def test_weights_pass_from_one_stream_to_another(client, endpoint, recording):
    a, b, c = (client.open(name, **PLAIN, bias=True, delay=0 if name == "c" else 2) for name in "abc")
    a.process(*recording)
    assert run("get a --weights-out w.csv --to", endpoint).exit_code == 0
    assert run("set b --weights w.csv --frozen --to", endpoint).exit_code == 0
    assert_array_equal(b.weights, a.weights)
    assert (b.offset, b.stats["frozen"]) == (a.offset, True)
    assert "delay is 2" in run("set c --weights w.csv --frozen --to", endpoint).stderr
    assert not c.stats["frozen"]


def compiled(header, body):
    """The numbers that a C program prints."""
    Path(header).rename("weights.h")
    Path("main.c").write_text(f'#include <stdio.h>\n#include "weights.h"\nint main(void) {{ {body} }}\n')
    for files in ("-c -x c weights.h", "main.c"):
        subprocess.run(f"gcc -std=c99 -Wall -Wextra -pedantic -Werror {files}".split(), check=True)
    return np.array(subprocess.check_output("./a.out").split(), float)


def printed(array, kind):
    loop = f"for (size_t k = 0; k < sizeof {array} / sizeof({kind}); k++)"
    return f'{loop} printf("%.17g ", (({kind} *){array})[k]);'


@pytest.mark.slow
def test_the_header_filters_like_lfilter(recording):
    x, d = recording
    taps = Filter("nlms", taps=9, delay=1, bias=True)
    taps.process(x[:20], d[:20])
    Weights.of(taps).write("room.h")
    y = compiled(
        "room.h",
        f"""static const double x[] = {{{", ".join(map(str, x))}}};
        for (int n = 0; n < {len(x)}; n++) {{
            double y = room_offset[0];
            for (int k = 0; k < ROOM_TAPS && k <= n - ROOM_DELAY; k++)
                y += room_weights[k] * x[n - ROOM_DELAY - k];
            printf("%.17g ", y);
        }}""",
    )
    assert_allclose(y, lfilter([0, *taps.weights], 1, x) + taps.offset, atol=1e-12)


@pytest.mark.slow
def test_cmsis_dsp_filters_like_lfilter(recording):
    cmsisdsp = pytest.importorskip("cmsisdsp")
    x, taps = recording[0], Filter("nlms", taps=9)
    taps.process(*recording)
    Weights.of(taps).write("room.h")
    fir = cmsisdsp.arm_fir_instance_f32()
    cmsisdsp.arm_fir_init_f32(
        fir, 9, compiled("room.h", printed("room_cmsis", "float")), np.zeros(8 + len(x))
    )
    assert_allclose(cmsisdsp.arm_fir_f32(fir, x), lfilter(taps.weights, 1, x), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("keys", SPECS, ids=str)
def test_every_shape_compiles_to_the_same_values(keys):
    state, name = drawn(keys), '2 "rooms"*\\\n#error é.h'
    Weights.of(state).write(name)
    values = state["weights"].ravel().view(state["weights"].real.dtype)
    kind = "float" if values.dtype == np.float32 else "double"
    assert_array_equal(compiled(name, printed("filter_2_rooms_error_weights", kind)), values)
