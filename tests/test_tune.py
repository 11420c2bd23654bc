"""`livetaps tune`, and the search behind it."""

import pickle
import signal
import tracemalloc
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

from commands import report, run
from livetaps import Filter, read_spec
from livetaps.spec import resolve
from livetaps_client.tuning.bench import Cores
from livetaps_client.tuning.excerpt import Excerpt, Use, first_samples
from livetaps_client.tuning.search import Budget, Search
from livetaps_client.tuning.space import Space
from livetaps_client.tuning.trials import evaluate

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

NLMS = "tune pair.csv --algorithm nlms --taps 4 --trials 20"


def plant(path=(1, -0.5, 0.3, 0.2), samples=2000, noise=0.1):
    x, v = np.random.default_rng(1).normal(size=(2, samples))
    return x, lfilter(path, 1, x) + noise * v


def save(*columns):
    np.savetxt("pair.csv", np.column_stack(columns), delimiter=",")


def test_it_finds_a_path_longer_than_the_default_and_replay_takes_the_file():
    save(*plant([1, *[0] * 45, 1], 4000))
    found = report("tune pair.csv --algorithm auto --most-taps 64 --out best.toml")
    assert 47 <= found["spec"]["taps"] <= 64
    assert found["test_db"] > 22 > 4 > found["default"]["test_db"]  # the noise is at −23 dB
    assert read_spec("best.toml") == found["spec"]
    assert report("replay pair.csv --spec best.toml")["spec"] == resolve(found["spec"])


def test_a_near_tie_goes_to_the_cheaper_filter():
    save(*plant(noise=0))
    found = report("tune pair.csv --algorithm auto --most-taps 32 --settled")
    assert found["validation_db"] == found["default"]["validation_db"]
    assert found["spec"]["taps"] == 4


@pytest.mark.parametrize(("flag", "learned"), [("", 2000), ("--frozen", 1000)])
def test_the_score_is_that_of_samples_not_yet_learned_from(flag, learned):
    x, d = plant()
    save(x, d)
    found = report(f"{NLMS} {flag}")
    winner = Filter(**found["spec"])
    y = np.concatenate([winner.process(x[:learned], d[:learned])[0], winner.process(x[learned:])[0]])
    mse = np.mean((d - y)[1500:] ** 2)
    assert found["test"] == [1500, 2000]
    assert (found["test_mse"], found["test_db"]) == pytest.approx((mse, 10 * np.log10(d[1500:].var() / mse)))
    assert found["test_db"] > found["default"]["test_db"] + 0.5


def test_epochs_train_on_the_first_half_alone():
    x, d = plant(samples=400)
    save(x, d)
    found = report(f"{NLMS} --epochs 3 --trials 8")
    winner = Filter(**found["spec"])
    winner.fit(x[:200], d[:200], epochs=3)
    assert found["test_mse"] == pytest.approx(np.mean((d - winner.process(x)[0])[300:] ** 2))


def test_the_test_has_no_say_in_the_search_but_can_keep_the_default():
    x, d = plant(noise=0.5)
    save(x, d)
    steady = report(NLMS)
    d[1500:] *= -1  # which a filter with a small step is slow to follow
    save(x, d)
    changed = report(NLMS)
    assert [each["spec"] for each in changed["ranking"]] == [each["spec"] for each in steady["ranking"]]
    assert changed["spec"] == changed["default"]["spec"] != steady["spec"]


def test_noise_is_not_explained():
    save(*plant([0]))
    result = run(NLMS)
    assert "no filter explains d" in result.stderr
    assert 'algorithm = "nlms"' in result.stdout


def test_the_seed_decides_the_search_and_the_workers_do_not():
    save(*plant())
    one, four, other = (report(f"{NLMS} {flags}") for flags in ("--workers 1", "--workers 4", "--seed 1"))
    assert (one["trials"], one["ended"]) == (20, "budget")
    assert one["ranking"] == four["ranking"] != other["ranking"]


def test_with_no_time_the_default_is_still_scored():
    save(*plant())
    found = report(f"{NLMS} --seconds 1e-9")
    assert (found["trials"], found["ended"], found["spec"]) == (1, "budget", {"algorithm": "nlms", "taps": 4})


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_steps_for_lms_suit_the_signal_and_divergence_only_loses(size):
    save(*np.multiply(plant(), size))
    found = report("tune pair.csv --algorithm lms --taps 4 --no-bias --trials 12")
    assert found["test_db"] > 20.5  # the noise is at −21.4 dB
    assert (found["default"] is None) == (size > 1)


def test_gaps_leave_out_the_same_samples_whatever_the_taps():
    x, d = plant()
    x[1800:1803], d[1900] = np.nan, np.nan
    excerpt = Excerpt.of(x[:, None], d[:, None], None, Use())
    spec = resolve({"algorithm": "auto", "taps": 64})
    y, _ = Filter(**spec).process(x, d)
    squares = (d - y)[excerpt.bounds[2] :][np.isfinite(x + d)[excerpt.bounds[2] :]] ** 2
    assert evaluate(excerpt, spec).test_mse == pytest.approx(squares.mean())


class Elsewhere:
    """A bench to which only bytes travel, and whose user presses Ctrl-C after so many trials."""

    def __init__(self, excerpt, patience):
        self.excerpt, self.patience = pickle.loads(pickle.dumps(excerpt)), patience

    def prepare(self, trials):
        if len(trials) > self.patience:
            raise KeyboardInterrupt
        self.patience -= len(trials)

    def submit(self, trial):
        future = Future()
        scores = evaluate(self.excerpt, pickle.loads(pickle.dumps(trial)))
        future.set_result(pickle.loads(pickle.dumps(scores)))
        return future


def test_another_bench_gives_the_same_and_an_interrupt_keeps_the_best_so_far():
    x, d = plant()
    excerpt = Excerpt.of(x[:, None], d[:, None], None, Use())
    space = Space({"taps": 4}, resolve({"algorithm": "nlms", "taps": 4}), excerpt)
    there, here = (Search(space, excerpt, ["nlms"], True) for _ in range(2))
    assert there.run(Elsewhere(excerpt, 12), Budget(60)) == "interrupted"
    with Cores(excerpt) as bench:
        here.run(bench, Budget(60, there.trials))
    assert there.ranked() == here.ranked()
    assert there.winner().scores.test_db > there.default.scores.test_db


def test_ctrl_c_writes_the_best_so_far(monkeypatch):
    def press_ctrl_c_after_the_default(bench, trials):
        if len(trials) > 1:
            signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(Cores, "prepare", press_ctrl_c_after_the_default)
    save(*plant())
    result = run(f"{NLMS} --out best.toml")
    assert (result.exit_code, read_spec("best.toml")) == (130, {"algorithm": "nlms", "taps": 4})
    assert "best so far" in result.stderr


def test_memory_does_not_grow_with_the_recording():
    endless = iter(lambda: (np.zeros((1 << 16, 1)), np.zeros((1 << 16, 1))), None)
    tracemalloc.start()
    _, d, more = first_samples(endless, None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (len(d), more) == (1 << 20, True)
    assert peak < 40e6


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--mu 0.1", "--mu needs --algorithm"),
        ("--algorithm nlms,rsl", "did you mean rls"),
        ("--algorithm rls --hidden 3", "rls does not take hidden"),
        ("--hidden 3 --forget 0.9", "takes all of"),
        ("--algorithm pca", "cannot be tuned"),
        ("--samples 10", "at least 40 samples"),
        ("--trials 0", "--trials must be"),
        ("--shuffle --taps 2", "rows that stand alone"),
        ("--out pair.csv", "would replace"),
        ("--algorithm lms --taps 4 --mu 50 --out best.toml", "diverged"),
    ],
)
def test_a_mistake_gets_one_message(flags, cause):
    save(*plant())
    result = run(f"tune pair.csv {flags}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
    assert not Path("best.toml").exists()


def test_a_constant_d_is_refused():
    save(np.arange(100.0) % 7, np.full(100, 0.1))
    assert "d is constant" in run("tune pair.csv").stderr


@pytest.mark.slow
def test_a_nonlinear_plant_goes_to_the_network():
    x, d = plant(samples=8000, noise=0.01)
    save(x, np.abs(d))
    found = report("tune pair.csv --taps 4 --trials 60")
    assert {each["spec"]["algorithm"] for each in found["ranking"]} >= {"auto", "lms", "rls", "apa", "mlp"}
    assert found["spec"]["algorithm"] == "mlp"
    assert found["test_db"] > found["default"]["test_db"] + 10


@pytest.mark.slow
def test_several_complex_inputs_and_outputs():
    x = np.random.default_rng(0).normal(size=(1000, 4)).view(complex)
    save(x.view(float), (x @ [[1j, 2], [0.5, -1j]]).view(float))
    found = report("tune pair.csv --x 1-4 --d 5-8 --dtype complex128 --algorithm auto")
    assert found["spec"].items() >= {"taps": 1, "inputs": 2, "outputs": 2, "dtype": "complex128"}.items()
    assert found["test_db"] > 100


@pytest.mark.slow
def test_a_series_alone_is_predicted_or_rid_of_a_tone():
    noise = np.random.default_rng(0).normal(size=8000)
    save(3 * np.sin(2 * np.pi * 0.05 * np.arange(8000)) + noise)
    assert report("tune pair.csv --predict 1 --algorithm auto")["test_db"] > 6.5  # of a possible 7.4
    found = report("tune pair.csv --tones 50 --rate 1000")
    assert found["spec"]["notch"] < 5  # the default, which is wider than a steady line needs
    assert found["test_db"] > 7


@pytest.mark.slow
def test_rows_sorted_by_class_earn_nothing_by_their_order():
    classes = np.repeat([0, 1], 400)
    features = np.random.default_rng(0).normal(size=(800, 2))
    flags = "tune pair.csv --x 1-2 --d 3 --classes 2 --trials 20"
    save(features, classes)
    assert report(flags)["test_accuracy"] < 0.62
    save(features + 3 * classes[:, None], classes)
    assert report(flags)["test_accuracy"] > 0.94
