"""A bank's members do what lone filters would, in this process and in the service."""

import copy
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plain_client
from conftest import running
from livetaps import Filter, saved
from livetaps.errors import Diverged, Refused, TooLarge
from livetaps.filter.memory import memory_of
from livetaps.spec import ALGORITHMS, resolve
from livetaps_client import Client, Monitor
from signals import FAULTS, as_taken
from twins import pipeline

CUTS = (0, 1, 2, 9, 200, 201, 203, 1500, 1501, 2900, 3000, 3003, 5000)
SCHEDULE = {"schedule": "inverse", "start": 0.05, "end": 0.01, "scale": 500}
slow, wires = pytest.mark.slow, plain_client.wires


def quiet(**keys):
    made, events = Filter(**keys), []
    made.on_event = lambda *event: event[0] in FAULTS and events.append(event)
    return made, events


def signals(spec, samples, eventful=False):
    """(n, bank, columns). Each member has its own plant, and if eventful then one of several troubles."""
    random, bank = np.random.default_rng(0), spec["bank"]
    x = random.standard_normal((samples, bank, spec["inputs"]))
    x = x + 1j * random.standard_normal(x.shape) if "complex" in spec["dtype"] else x
    for member in range(bank if eventful else 0):
        loud = [
            (6, 900, None, 0),
            (7, 700, None, 30),
            (8, 600, 3500, 1e-3),
            (9, 0, 1100, 1e-4),
            (10, 0, None, 0),
        ]
        for kind, start, stop, gain in loud:
            x[start:stop, member] *= gain if member % 13 == kind else 1
    d = np.einsum("nbi,bio->nbo", x, random.standard_normal((bank, spec["inputs"], spec["outputs"])))
    d += 0.5 * np.roll(d, 1, 0) + 1e-5 * random.standard_normal(d.shape)
    d[:, ::2] += 0.3 + 0.1 * random.standard_normal(d[:, ::2].shape)
    if eventful:
        x[[5, 199, 200, 201, 2999], 1::13], d[[0, 202, 777], 2::13] = np.nan, np.inf
        x[1700, 3::13], d[1800, 4::13], d[1000:2600, 5::13], d[2500, 11::13] = 1e7, 1e9, np.nan, 1e200
    return None if spec["predict"] or not spec["taps"] else x, as_taken(spec, d)


def part(x, d, *where):
    return [None if signal is None else signal[where] for signal in (x, d)]


def compare(keys, bank=19, cuts=CUTS, eventful=True, between=None, tolerance=1e-9):
    """Run a bank beside lone filters. `between` may act on them all before each piece."""
    together, _ = quiet(**keys, bank=bank)
    lone = [quiet(**keys)[0] for _ in range(bank)]
    x, d = signals(together.spec, cuts[-1], eventful)

    def same(ours, theirs):
        scale = np.nan_to_num(np.abs(theirs)).max(initial=1e-3 if tolerance == 1e-9 else 1)
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale)

    for start, stop in pairwise(cuts):
        if between:
            between(start, together, lone)
        results = together.process(*part(x, d, slice(start, stop)))
        for member, own in enumerate(lone):
            for ours, theirs in zip(
                results, own.process(*part(x, d, slice(start, stop), member)), strict=True
            ):
                same(ours[:, member], theirs)
    stats = together.member_stats
    for member, own in enumerate(lone):
        same(together.weights[member], own.weights)
        if own.offset is not None:
            same(together.offset[member], own.offset)
        for name, value in own.stats.items():
            if name in ("state", "alerts"):
                assert stats[name][member] == value
            elif name not in ("reduction_db", "novelty") or (own.stats["reduction_db"] or 0) < 60:
                # Beyond that they measure rounding.
                assert_allclose(
                    stats[name][member], np.nan if value is None else value, 1e3 * tolerance, tolerance
                )
    return together


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"algorithm": "lms", "mu": 0.02},
        {"mu": SCHEDULE, "bias": True, "leak": 0.01},
        {"algorithm": "lms", "mu": SCHEDULE, "leak": 0.01, "delay": 700},
        {"eps": 0, "delay": -5, "on_divergence": "ignore"},
        {"predict": 3, "bias": True},
        {"taps": 2, "inputs": 2, "outputs": 3, "delay": -2},
    ],
    ids=str,
)
def test_members_are_as_lone_filters_through_every_trouble(keys):
    # A spike throws the weights of `lms` so far that y is the small difference of huge terms.
    compare(
        {"algorithm": "nlms", "taps": 4} | keys, tolerance=1e-8 if keys.get("algorithm") == "lms" else 1e-9
    )


@pytest.mark.parametrize("keys", [{"taps": 4, "delay": 450}, {"taps": 4, "mu": SCHEDULE}], ids=str)
def test_a_wide_bank_whose_members_begin_in_step(keys):
    compare({"algorithm": "lms" if "mu" in keys else "nlms"} | keys, 150, (0, 3000, 5000), tolerance=1e-7)


@slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_makes_a_bank_that_can_be_saved_and_set(algorithm):
    keys = {"algorithm": algorithm, "taps": 4} | getattr(pipeline.twin_of(algorithm), "NEEDS", {})
    bank = compare(keys, 3)
    twin, (x, d) = copy.copy(bank), signals(bank.spec, 100)
    assert_array_equal(bank.process(x, d), twin.process(x, d))
    weights = bank.weights[::-1]
    bank.set(weights=weights)
    assert_allclose(bank.weights, weights, atol=1e-9)


@slow
@pytest.mark.parametrize(
    "keys",
    [
        {"dtype": "float32", "bias": True, "leak": 0.01, "delay": 2},
        {"dtype": "complex128"},
        {"dtype": "complex64"},
        {"taps": 1},
        {"taps": 7},
        {"taps": 24},
        {"taps": 100},
        {"dtype": "complex128", "bias": True, "leak": 0.01, "loss": "huber", "mu": SCHEDULE},
        *({"loss": loss} for loss in ("huber", "absolute", "logcosh", "correntropy", "fourth")),
        {"loss": "huber", "threshold": 0.1},
        {"batch": 3},
        {"feedback": 2},
        {"taps": None, "tones": [50], "rate": 1000},
    ],
    ids=str,
)
def test_other_types_sizes_and_options(keys):
    single = keys.get("dtype") in ("float32", "complex64")
    # A sign amplifies rounding.
    tolerance = 1e-4 if single else 1e-8 if keys.get("loss") == "absolute" else 1e-9
    compare({"algorithm": "nlms", "taps": 4} | keys, 37, eventful=not single, tolerance=tolerance)


@pytest.mark.parametrize("keys", [{}, {"mu": SCHEDULE, "delay": -3}], ids=str)
def test_short_pushes_with_gaps_give_the_same_whether_or_not_the_bank_is_read(keys):
    keys = {"algorithm": "nlms", "taps": 4} | keys
    (left, _), (read, _), (lone, _) = quiet(**keys, bank=19), quiet(**keys, bank=19), quiet(**keys)
    x, d = (values[..., 0] for values in signals(left.spec, 1200))
    d[np.random.default_rng(1).random(d.shape) < 0.02] = np.nan
    results = []
    for i in range(len(x)):
        results.append(left.process(x[i], d[i]))
        assert_array_equal(read.process(x[i], d[i]), results[-1])
        assert left.count == read.member_stats["count"][-1] == i + 1
    assert_allclose(np.array(results)[..., 18].T, lone.process(x[:, 18], d[:, 18]), atol=1e-9)
    assert left.member_stats["skipped"][18] == lone.stats["skipped"] > 0
    assert_allclose(left.member_stats["mse"][18], lone.stats["mse"])


def test_resets_and_sets_between_pieces():
    def between(at, bank, lone):
        chosen = {9: [70], 201: [0, 3, 64], 1500: range(1, 77, 2), 2900: []}.get(at)
        if chosen is not None:
            bank.reset(members=chosen)
            for member in chosen:
                lone[member].reset()
        for each in (bank, *lone):
            each.set(**{203: {"frozen": True}, 1500: {"frozen": False}, 3000: {"mu": 0.3}}.get(at, {}))
        if at == 1501:
            bank.set(weights=(weights := bank.weights[::-1]))
            for own, given in zip(lone, weights, strict=True):
                own.set(weights=given)

    compare({"algorithm": "nlms", "taps": 4, "mu": SCHEDULE, "delay": 7}, 77, between=between)


@pytest.mark.parametrize(
    ("keys", "x_row", "d_row", "weights"),
    [
        ({"bank": 1}, (1,), (1,), (1, 4)),
        ({"bank": 9}, (9,), (9,), (9, 4)),
        ({"bank": 5, "taps": 2, "inputs": 2, "outputs": 3}, (5, 2), (5, 3), (5, 3, 2, 2)),
    ],
)
def test_shapes(keys, x_row, d_row, weights):
    bank = Filter(**{"algorithm": "nlms", "taps": 4, "bias": True} | keys)
    for time in ((), (0,), (1,), (6,)):
        y, e = bank.process(np.ones(time + x_row), np.ones(time + d_row))
        assert y.shape == e.shape == time + d_row
    assert np.isnan(bank.process(np.ones((2, *x_row)))[1]).all()
    assert (bank.count, bank.weights.shape, bank.offset.shape) == (10, weights, d_row)
    with pytest.raises(
        Refused, match=rf"bank={keys['bank']} and inputs=\d it must have shape \(n, {x_row[0]}"
    ):
        bank.process(np.ones(7), np.ones(7))


@pytest.mark.parametrize("members", [3, -1, [0, 7], [0.5], "1", [[1]], [[1], []], [True], [2**70]], ids=str)
def test_bad_members_are_refused(members):
    with pytest.raises(Refused, match="indices from 0 to 2, or 3 flags"):
        Filter("nlms", taps=4, bank=3).reset(members)


def test_a_lone_filter_has_no_members():
    assert Filter("nlms", taps=4).member_stats is None
    with pytest.raises(Refused, match="needs a bank"):
        Filter("nlms", taps=4).reset([0])


def test_stats_are_totals_and_means_and_a_mask_chooses_members():
    bank, _ = quiet(algorithm="nlms", taps=4, bank=16)
    assert bank.stats == Filter("nlms", taps=4).stats
    bank.process(*signals(bank.spec, 3000, eventful=True))
    bank.reset(bank.member_stats["skipped"] > 1000)
    each, stats = bank.member_stats, bank.stats
    assert np.flatnonzero(np.isnan(each["mse"])).tolist() == [5]
    assert (stats["count"], stats["skipped"]) == (3000, each["skipped"].sum())
    for name in ("mse", "reduction_db", "mu"):
        assert stats[name] == pytest.approx(np.nanmean(each[name]))


def unstable(on_divergence):
    keys = {"algorithm": "lms", "taps": 4, "mu": 0.02, "on_divergence": on_divergence}
    x, d = signals(resolve(keys | {"bank": 16}), 3000)
    x[2000:, 2] *= 20
    x[1000:, 12] *= 20
    return keys, x[..., 0], d[..., 0]


def test_events_name_the_members():
    keys, x, d = unstable("recover")
    d[:, 3:12] = np.nan
    bank, events = quiet(**keys, bank=16)
    bank.process(x[:1500], d[:1500])
    (_, at, diverged), (_, _, skipped) = events
    assert diverged.startswith(f"member 12 diverged at sample {at:,}")
    assert "of members 3, 4, 5, 6, 7, 8, 9, 10 and 11 were skipped" in skipped
    bank.process(x[1500:], d[1500:])
    assert [message[:17] for _, _, message in events[2:]] == ["member 2 diverged"]


def test_the_bank_stops_where_its_first_member_would():
    keys, x, d = unstable("stop")
    bank, failing, sound = Filter(**keys, bank=16), Filter(**keys), Filter(**keys)
    with pytest.raises(Diverged) as alone:
        failing.process(x[:, 12], d[:, 12])
    for _ in range(2):
        with pytest.raises(Diverged, match="member 12") as together:
            bank.process(x[bank.count :], d[bank.count :])
        assert together.value.count == alone.value.count
    sound.process(x[: bank.count, 2], d[: bank.count, 2])
    assert_allclose(bank.weights[[2, 12]], [sound.weights, failing.weights], atol=1e-9)
    assert np.flatnonzero(bank.member_stats["stopped"]).tolist() == [12]
    bank.reset(12)
    bank.process(x[:10], d[:10])
    assert bank.count == alone.value.count + 10


def test_forecasts_are_the_members_own_and_change_nothing():
    keys = {"algorithm": "nlms", "taps": 2, "predict": 2, "outputs": 2}
    bank, lone = Filter(**keys, bank=3), Filter(**keys)
    _, d = signals(bank.spec, 101)
    bank.process(d=d)
    lone.process(d=d[:, 1])
    before = bank.to_bytes()
    assert_allclose(bank.forecast(5)[:, 1], lone.forecast(5), atol=1e-9)
    assert bank.to_bytes() == before


def test_a_loaded_bank_goes_on_bit_for_bit():
    bank, _ = quiet(algorithm="nlms", taps=4, bank=19, delay=7, mu=SCHEDULE)
    x, d = signals(bank.spec, 3000, eventful=True)
    bank.process(x[:1234], d[:1234])
    loaded = Filter.from_bytes(bank.to_bytes())
    loaded.on_event = bank.on_event
    assert_array_equal(bank.process(x[1234:], d[1234:]), loaded.process(x[1234:], d[1234:]))
    assert bank.to_bytes() == loaded.to_bytes()


@pytest.mark.parametrize(
    ("name", "values"), [("age", [0, 16]), ("count", [0, 1]), ("adapted", [0, -1]), ("age", [0])]
)
def test_a_saved_bank_with_impossible_counts_is_refused(name, values):
    contents = saved.unpack(Filter("nlms", taps=4, bank=2).to_bytes())
    contents["scalars"][name] = np.array(values, "<i8").tobytes()
    with pytest.raises(Refused, match="do not make a filter"):
        Filter.from_bytes(saved.pack(contents))


def test_a_member_takes_under_a_kilobyte_and_a_half_and_the_estimate_knows_it():
    first = Filter("nlms", taps=4, bank=20_000)  # it brings the kernels and scratch that the next one shares
    tracemalloc.start()
    second = Filter(**first.spec)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 20_000 * 1500
    assert memory_of(second.spec) == pytest.approx(used, rel=0.15)
    with pytest.raises(TooLarge):
        Filter("nlms", taps=1000, bank=1 << 20)


@pytest.mark.parametrize("bank", [1, 19])
def test_the_service_keeps_a_bank_across_a_restart(tmp_path, bank):
    keys = {"algorithm": "nlms", "taps": 4, "bank": bank, "bias": True}
    local, _ = quiet(**keys)
    x, d = (values[..., 0] for values in signals(local.spec, 400))
    with running(state=tmp_path) as server, Client(server.endpoint) as client:
        remote = client.open("many", **keys)
        for each in (local, remote):
            each.process(x[:300], d[:300])
            each.reset(members=[bank - 1])
            each.set(offset=each.offset + 1)
        assert_array_equal(remote.process(x[300], d[300]), local.process(x[300], d[300]))
        remote.send(x[301:], d[301:])
        y, _ = local.process(x[301:], d[301:])
    with running(state=tmp_path) as server, Client(server.endpoint) as client:
        remote = client.stream("many")
        assert_allclose(remote.weights, local.weights, atol=1e-9)
        assert remote.offset.shape == (bank,)
        assert_allclose(remote.member_stats["mse"], local.member_stats["mse"])
        assert_allclose(remote.history(301).y, y, atol=1e-9)
        assert_array_equal(remote.history().x, x)
        (row,) = client.list()
        assert (row["bank"], row["count"], row["mse"]) == (bank, 400, pytest.approx(local.stats["mse"]))
        assert remote.clone("then", at=300).weights.any(axis=1).tolist() == [True] * (bank - 1) + [False]


def test_replacing_a_bank_with_a_larger_one_keeps_its_members(client):
    remote = client.open("many", "nlms", taps=4, bank=3, delay=2)
    x, d = signals(resolve(remote.spec | {"bank": 5}), 200)
    remote.process(x[:101, :3], d[:101, :3])
    before, twin = remote.weights, remote.clone("twin")
    remote = client.open("many", "nlms", taps=4, bank=5, delay=2, replace=True)
    assert_array_equal(remote.weights, np.vstack([before, np.zeros((2, 4))]))
    assert_allclose(
        remote.process(x[101:102], d[101:102])[0][:, :3], twin.process(x[101:102, :3], d[101:102, :3])[0]
    )
    assert remote.member_stats["count"].tolist() == [102] * 5


def test_publications_of_a_bank(client, endpoint):
    remote = client.open("many", "nlms", taps=4, bank=1000)
    x, d = signals(remote.spec, 2)
    with Monitor(endpoint, kinds=["errors", "events"]) as monitor:
        _, e = remote.process(x, d)
        remote.reset([7, 900])
        messages = iter(monitor)
        assert_array_equal(next(messages).e, e)
        assert next(messages).message == "members 7 and 900 were reset"
    assert remote.stats.keys() == Filter("nlms", taps=4).stats.keys()


def test_members_on_the_wire(wires):
    peer = wires.peer
    peer.do("open", spec={"algorithm": "nlms", "taps": 4, "bank": 2})
    assert peer.do("push", x=[1, 1], d=[2, 4])["e"] == [2, 4]
    assert "no member 2" in peer.ask("set", reset=True, members=[2])["error"]
    assert "reset alone" in peer.ask("set", reset=True, mu=0.1, members=[0])["error"]
    assert "reset alone" in peer.ask("set", members=[0])["error"]
    assert peer.do("get", member_stats=True)["member_stats"]["mse"] == [4, 16]
    assert "member_stats" not in peer.do("get")
