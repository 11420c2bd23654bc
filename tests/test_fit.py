"""Training in epochs: `Filter.fit`, and `replay` on a training set."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

from commands import report, run, saved_results
from livetaps import Filter
from livetaps.errors import Diverged, FilterWarning, Refused

LMS = {"algorithm": "lms", "taps": 3, "mu": 0.02}
FALLING = {"schedule": "inverse", "start": 0.1, "scale": 5}


def plant(samples=300, seed=0, row=(), dtype=float):
    generator = np.random.default_rng(seed)
    x, noise = generator.standard_normal((2, samples, *row))
    if np.dtype(dtype).kind == "c":
        x = x + 1j * generator.standard_normal(x.shape)
    return x, 0.5 * x - 0.3 * np.roll(x, 1, 0) + 0.1 * noise


def regressors(x, taps):
    return np.stack([np.r_[np.zeros(k), x[: len(x) - k]] for k in range(taps)], 1)


@pytest.mark.parametrize("batch", [1, 8, 500])
@pytest.mark.parametrize("shuffle", [False, True])
def test_epochs_follow_the_equations(batch, shuffle):
    """Whole pairs, empty taps at each start, a short last batch, and a schedule that counts updates."""
    x, d = plant(100)
    d[[7, 50, 99]] = np.nan
    f = Filter("lms", taps=3, mu=FALLING, batch=batch)
    history = f.fit(x, d, epochs=3, shuffle=shuffle, seed=4)

    u, w, updates, curve, generator = regressors(x, 3), np.zeros(3), 0, [], np.random.default_rng(4)
    for _ in range(3):
        order, errors = np.flatnonzero(np.isfinite(d)), []
        order = generator.permutation(order) if shuffle else order
        for rows in np.split(order, range(batch, len(order), batch)):
            errors.append(d[rows] - u[rows] @ w)
            w += 0.1 / (1 + updates / 5) * errors[-1] @ u[rows] / len(rows)
            updates += 1
        curve.append(np.mean(np.concatenate(errors) ** 2))
    np.testing.assert_allclose(f.weights, w)
    np.testing.assert_allclose(history.mse, curve)
    assert f.stats["mu"] == pytest.approx(0.1 / (1 + updates / 5))
    assert (f.count, f.stats["skipped"], history.epochs) == (300, 9, 3)


@pytest.mark.parametrize(
    "keys",
    [
        {"delay": 2, "bias": True},
        {"delay": -2},
        {"predict": 2},
        {"polynomial": 3, "inputs": 2, "outputs": 2},
        {"volterra": 3, "feedback": 2},
        {"polynomial": 2, "feedback": 2, "inputs": 2, "outputs": 2, "delay": -1},
        {"tones": [50, 70], "harmonics": 2, "rate": 1000},
        {"tones": [50], "rate": 1000, "taps": None},
    ],
    ids=lambda keys: "-".join(keys),
)
def test_shuffled_pairs_are_those_that_a_stream_sees(keys):
    check_pairs(keys)


@pytest.mark.slow
def test_complex_pairs_are_those_that_a_stream_sees():
    check_pairs({"dtype": "complex128", "polynomial": 3, "tones": [-50], "rate": 1000})


def check_pairs(keys):
    """One batch of all the pairs is the same step in any order."""
    x, d = plant(row=(2,) if "inputs" in keys else (), dtype=keys.get("dtype", float))
    x[[20, 100, 101]] = np.nan
    x, d = (None, x) if "predict" in keys or "taps" in keys else (x, d)
    counter = Filter(**LMS | keys | {"batch": 1000})
    counter.process(x, d)
    stream, trained = (
        Filter(**LMS | keys | {"batch": size}) for size in (300 - counter.stats["skipped"], 1000)
    )
    stream.process(x, d)
    trained.fit(x, d, epochs=1, shuffle=True)
    assert abs(stream.weights).max() > 0
    np.testing.assert_allclose(trained.weights, stream.weights, atol=1e-12)

    more_x, more_d = plant(10, 1, d.shape[1:], d.dtype)
    given = (None if x is None else more_x, more_d)
    np.testing.assert_allclose(trained.process(*given), stream.process(*given), atol=1e-12)


def test_a_pair_whose_feedback_is_missing_is_left_out():
    x, d = plant()
    d[100] = np.nan
    f = Filter(**LMS, feedback=2, batch=1000)
    f.fit(x, d, epochs=1)
    u = np.delete(np.c_[regressors(x, 3), regressors(d, 3)[:, 1:]], [100, 101, 102], 0)
    np.testing.assert_allclose(f.weights, 0.02 * np.delete(d, [100, 101, 102]) @ u / 297)


@pytest.mark.parametrize("taps", [3, 40, 300])
def test_shuffled_nlms_is_nlms_on_the_shuffled_rows(taps):
    x, d = plant(400)
    f, rows = Filter("nlms", taps=taps, eps=1), Filter("nlms", taps=1, inputs=taps, eps=1)
    f.fit(x, d, epochs=1, seed=2)
    order = np.random.default_rng(2).permutation(400)
    rows.process(regressors(x, taps)[order], d[order])
    np.testing.assert_allclose(f.weights, rows.weights[:, 0], atol=1e-12)


@pytest.mark.parametrize("algorithm", ["nlms", "mlp", "kalman", "auto"])
def test_one_epoch_in_order_is_process(algorithm):
    x, d = plant()
    f, stream = Filter(algorithm, taps=3), Filter(algorithm, taps=3)
    f.fit(x, d, epochs=1, shuffle=False)
    stream.process(x, d)
    assert f.to_bytes() == stream.to_bytes()


@pytest.mark.parametrize("algorithm", ["auto", "rls", "apa", "mlp"])
def test_other_rules_learn_from_shuffled_pairs(algorithm):
    x, d = plant(1000)
    offset = 100 * (algorithm in ("auto", "mlp"))
    f = Filter(algorithm, taps=4)
    history = f.fit(x + offset, d + offset, epochs=3, shuffle=True, validation=0.2)
    assert history.validation_mse[-1] < 0.02


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_member_of_a_bank_trains_as_it_would_alone(shuffle):
    x, d = plant(row=(3,))
    x[5, 1] = d[9, 2] = np.nan
    bank = Filter(**LMS, bank=3, delay=1)
    bank.fit(x, d, epochs=2, shuffle=shuffle, validation=0.1)
    y, _ = bank.process(x[:5], d[:5])
    for member in range(3):
        f = Filter(**LMS, delay=1)
        f.fit(x[:, member], d[:, member], epochs=2, shuffle=shuffle, validation=0.1)
        np.testing.assert_allclose(y[:, member], f.process(x[:5, member], d[:5, member])[0])


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("taps", [1, 3])
def test_validation_is_scored_and_never_learned(taps, shuffle):
    x, d = plant(2000)
    f, other = Filter("mlp", taps=taps), Filter("mlp", taps=taps)
    history = f.fit(x, d, epochs=2, shuffle=shuffle, validation=0.25)
    held = history.held_out
    assert len(held) == 500
    assert (held[0] < 1500) == (shuffle and taps == 1)
    f.set(frozen=True)
    assert history.validation_mse[-1] == pytest.approx(np.mean(f.process(x, d)[1][held] ** 2))

    spoiled = np.isin(np.arange(2000), held) * 50
    other.fit(x + spoiled, d - spoiled, epochs=2, shuffle=shuffle, validation=0.25)
    np.testing.assert_allclose(other.process(x)[0][taps:], f.process(x)[0][taps:], atol=1e-12)


def test_validation_may_be_another_recording():
    f, (x, d) = Filter(**LMS), plant(seed=1)
    history = f.fit(*plant(), epochs=2, validation=(x, d))
    assert history.validation_mse[-1] == pytest.approx(np.mean((d - regressors(x, 3) @ f.weights) ** 2))


@pytest.mark.parametrize("shuffle", [False, True])
def test_early_stopping_keeps_the_best_epoch_and_carries_on_exactly(shuffle):
    x, d = plant(60)
    spec, options = {"algorithm": "lms", "taps": 40, "mu": 0.005}, {"shuffle": shuffle, "validation": 0.3}
    f, best = Filter(**spec), Filter(**spec)
    history = f.fit(x, d + plant(60, 1)[1], epochs=1000, patience=4, **options)
    assert history.best_epoch == np.argmin(history.validation_mse) + 1 == history.epochs - 4
    best.fit(x, d + plant(60, 1)[1], epochs=history.best_epoch, **options)
    assert f.to_bytes() == best.to_bytes()
    np.testing.assert_array_equal(Filter.from_bytes(f.to_bytes()).process(x, d), f.process(x, d))
    assert (f.weights != best.weights).all()


def test_a_set_of_four_rows_is_learned():
    f = Filter("mlp", taps=1, inputs=2, classes=2, mu=0.1)
    x, d = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert f.fit(x, d, epochs=300).accuracy[-1] == 1
    assert f.process(x)[0].argmax(1).tolist() == d


def test_rows_are_held_out_from_each_class_in_proportion():
    d = np.repeat([0, 1, 2], [50, 30, 20])
    history = Filter("mlp", taps=1, classes=3).fit(d + plant(100)[0], d, epochs=1, validation=0.1)
    assert np.bincount(d[history.held_out]).tolist() == [5, 3, 2]


def test_memory_does_not_grow_with_samples_times_taps():
    x, d = plant(20_000)
    f = Filter("nlms", taps=300)
    f.fit(x[:9], d[:9], epochs=1)
    tracemalloc.start()
    f.fit(x, d, epochs=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300 * x.nbytes / 10


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ({}, {"epochs": 0}, "epochs must be"),
        ({}, {"epoch": 3}, "epochs"),
        ({}, {"validation": 1}, "leaves none"),
        ({}, {"validation": ([1.0], [np.nan])}, "no sample to validate"),
        ({}, {"d": None}, "needs d"),
        ({}, {"x": [], "d": []}, "given none"),
        ({}, {"d": np.full(300, np.nan)}, "no sample to learn"),
        ({}, {"d": np.full(300, np.nan), "shuffle": False}, "no sample to learn"),
        ({"algorithm": "kalman"}, {"shuffle": True}, "kalman needs its samples in the order"),
        ({"whiten": True}, {"shuffle": True}, "whiten"),
        ({"tones": [50], "rate": 1000}, {"shuffle": True}, "notch=0"),
        ({"algorithm": "lms", "mu": 5, "on_divergence": "stop"}, {}, "diverged in epoch 1"),
    ],
)
def test_a_refusal_changes_nothing(keys, options, words):
    x, d = plant()
    f = Filter(**{"algorithm": "nlms", "taps": 3} | keys)
    f.process(x[:2], d[:2])
    before = f.to_bytes()
    with pytest.raises(Diverged if "mu" in keys else Refused, match=words):
        f.fit(**{"x": x, "d": d} | options)
    assert f.to_bytes() == before


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_guard_watches_over_training(shuffle):
    f = Filter("lms", taps=3, mu=5)
    with pytest.warns(FilterWarning, match="diverged in training"):
        history = f.fit(*plant(2000), epochs=3, shuffle=shuffle)
    assert history.mse[-1] < 0.05


@pytest.mark.parametrize("delay", [0, 2, -1, -5])
def test_bayes_takes_one_epoch_and_no_zeros_from_before_the_start(delay):
    x, d = plant()
    shuffled, stream = (Filter("bayes", taps=3, classes=2, delay=delay) for _ in range(2))
    assert shuffled.fit(x + 100, d > 0).epochs == 1
    stream.process(x + 100, d > 0)
    np.testing.assert_allclose(shuffled.process(x + 100)[0], stream.process(x + 100)[0], atol=1e-6)


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_zeros_from_before_the_start_are_not_scored(shuffle):
    """Beside an offset they would swamp both curves, and so decide the best epoch."""
    x, d = (signal + 1000 for signal in plant())
    history = Filter("auto", taps=3).fit(x, d, epochs=3, shuffle=shuffle, validation=(x[100:], d[100:]))
    np.testing.assert_allclose([history.mse[-1], history.validation_mse[-1]], 0.1**2, rtol=0.3)
    assert max(Filter("pca", taps=3).fit(x, epochs=3, shuffle=shuffle).mse) < x.var()


@pytest.mark.slow
def test_sonar_is_classified_as_well_as_published(recordings):
    table = pl.read_csv(recordings / "tables/sonar.csv", has_header=False)
    x, d, right = table[:, :60].to_numpy(), (table[:, 60] == "R").to_numpy(), []
    for seed in range(5):
        for fold in np.random.default_rng(seed).permutation(208).reshape(13, 16):
            f = Filter("mlp", taps=1, inputs=60, hidden=12, classes=2, seed=seed)
            f.fit(np.delete(x, fold, 0), np.delete(d, fold), epochs=100, seed=seed)
            right.append(f.process(x[fold])[0].argmax(1) == d[fold])
    assert np.mean(right) >= 0.81


@pytest.mark.slow
@pytest.mark.parametrize("rows", [slice(45_000, 65_000), slice(None)], ids=["multisine", "whole"])
def test_a_network_predicts_the_silverbox_better_than_least_squares(recordings, rows):
    x, d = np.loadtxt(recordings / "plants/SNLS80mV.csv", delimiter=",", skiprows=1, usecols=(0, 1))[rows].T
    half, u = len(d) // 2, np.c_[regressors(x, 4), regressors(d, 5)[:, 1:], np.ones(len(d))]
    linear = d[half:] - u[half:] @ np.linalg.lstsq(u[4:half], d[4:half])[0]

    mu = {"schedule": "cosine", "start": 0.01, "scale": 300 * half / 32}
    f = Filter("mlp", taps=4, feedback=4, hidden=16, optimizer="adam", batch=32, mu=mu)
    f.fit(x[:half], d[:half], epochs=300)
    f.set(frozen=True)
    _, e = f.process(x[half:], d[half:])
    assert 10 * np.log10(np.mean(linear**2) / np.mean(e**2)) >= 9


@pytest.fixture
def pair(in_a_scratch_folder):
    x, d = plant()
    pl.DataFrame({"x": x, "d": d}).write_csv("pair.csv")
    return x, d


@pytest.fixture
def flowers(in_a_scratch_folder):
    """Sorted by class, and not alphabetically."""
    x = plant(90, row=(3,))[0] + 8 * np.repeat(np.eye(3), 30, 0)
    table = pl.DataFrame(x, ["a", "b", "c"]).with_columns(kind=np.repeat(["rose", "iris", "lily"], 30))
    table.write_csv("flowers.csv")
    return table


def test_replay_trains_and_reports_the_trained_filter(pair):
    result = report(
        "replay pair.csv --algorithm lms --taps 3 --mu 0.02 --epochs 4 --shuffle --seed 3 --validation 0.2 "
        "--out o.npz --save o.taps"
    )
    f, (x, d) = Filter(**LMS), pair
    history = f.fit(x, d, epochs=4, seed=3, validation=0.2)
    assert result["history"] == {"mse": history.mse, "validation_mse": history.validation_mse}
    assert (result["samples"], result["epochs"], result["held_out"]) == (300, 4, 60)
    np.testing.assert_allclose(saved_results()[1], d - regressors(x, 3) @ f.weights)
    assert Filter.load("o.taps").to_bytes() == f.to_bytes()


def test_what_replay_trains_carries_on_in_a_stream(pair, endpoint, client):
    words = f"replay pair.csv --algorithm lms --taps 3 --mu 0.02 --epochs 2 --to {endpoint}"
    assert "EPOCH" in run(words).stdout
    assert "--replace" in run(words).stderr
    f = Filter(**LMS)
    f.fit(*pair, epochs=2, shuffle=False)
    np.testing.assert_allclose(client.stream("pair").process(*pair), f.process(*pair))
    assert run(words, "--replace").exit_code == 0


def test_a_stream_tells_how_to_train_it(client, tmp_path):
    (x, d), path = plant(), tmp_path / "room.taps"
    room = client.open("room", **LMS)
    room.process(x, d)
    with pytest.raises(Refused, match=r"client\.load\('room', path, replace=True\)"):
        room.fit(x, d, epochs=2)
    room.save(path)
    f = Filter.load(path)
    f.fit(x, d, epochs=2)
    f.save(path)
    client.load("room", path, replace=True)
    np.testing.assert_array_equal(room.history().x, x)
    np.testing.assert_allclose(client.open("room", **LMS).process(x, d), f.process(x, d))
    assert room.count == 2 * len(x)


@pytest.mark.parametrize("other", ["other.csv", "other.parquet"])
def test_labels_keep_their_numbers_in_another_file(flowers, other):
    result = run("replay flowers.csv --epochs 10 --shuffle --save o.taps")
    assert "0 = iris, 1 = lily, 2 = rose" in result.stdout
    assert "accuracy   100.0%" in result.stdout

    roses = flowers[:5].with_columns(kind=pl.Series(["rose", "rose", None, "?", "lily"]))
    (roses.write_csv if other.endswith("csv") else roses.write_parquet)(other)
    assert "'?' is none of the labels '" in run("replay --load o.taps", other).stderr
    result = report("replay --load o.taps --frozen --missing ? --missing 2 --out o.csv", other)
    assert (result["accuracy"], result["skipped"]) == (2 / 3, 2)
    assert pl.read_csv("o.csv").columns == ["y_iris", "y_lily", "y_rose", "e_iris", "e_lily", "e_rose"]


def test_classes_follow_the_file_for_bayes(flowers, route):
    flowers.with_columns(kind=np.arange(90) // 30).sample(fraction=1, shuffle=True, seed=0).write_csv("n.csv")
    result = report("replay n.csv --algorithm bayes --d kind", *route)
    assert [result["spec"][key] for key in ("classes", "inputs", "taps")] == [3, 3, 1]
    assert result["accuracy"] > 0.85


def test_pca_takes_every_signal_as_x(flowers, route):
    result = report("replay flowers.csv --algorithm pca --components 2 --out o.npz", *route)
    y, e = saved_results()
    np.testing.assert_allclose(y + e, flowers[:, :3].to_numpy())
    assert result["reduction_db"] > 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--algorithm lms --x a --d kind", "mlp or bayes"),
        ("--algorithm bayes --d a", "class numbers"),
        ("--classes 4", "3 labels"),
        ("--algorithm pca --d a", "no d"),
        ("--epochs 0", "--epochs must be"),
        ("--epochs 2 --speed 1", "--speed"),
        ("--x a --d b --algorithm kalman --shuffle", "cannot shuffle"),
    ],
)
def test_replay_explains_a_mistake(flowers, flags, words):
    result = run(f"replay flowers.csv {flags}")
    assert result.exit_code
    assert words in result.stderr
