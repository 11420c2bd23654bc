"""The detector: changes of plant, stalls, novelty and the state."""

import copy

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter

from commands import run
from livetaps import Diverged, Filter
from signals import in_pieces, noise, through

RULES = {"nlms": {"mu": 0.5}, "lms": {"mu": 0.005}, "rls": {}, "auto": {}}
each_rule = pytest.mark.parametrize("algorithm", RULES)


def new(algorithm="nlms", **keys):
    f = Filter(algorithm, **{"taps": 16} | RULES[algorithm] | keys)
    f.on_event = lambda *event: None
    return f


def plant(seed):
    taps = noise(16, 10_000 + seed)
    return taps / np.linalg.norm(taps)


def signals(samples, changes=(), seed=0):
    """At 20 dB, with a new plant at each of the changes."""
    x = noise(samples, seed)
    d = through(plant(seed), x)
    for number, at in enumerate(changes, 1):
        d[at:] = through(plant(seed + 1000 * number), x)[at:]
    return x, d + 0.1 * noise(samples, 20_000 + seed)


def after(f, x, d):
    f.process(x, d)
    return f


def times(f, event="changed"):
    return [each.at for each in f.events if each.event == event]


def found(f, changes):
    return len(times(f)) == len(changes) and all(
        0 <= at - change <= 50 for at, change in zip(times(f), changes, strict=True)
    )


@each_rule
def test_a_new_plant_is_reported_within_50_samples(algorithm):
    hits = 0
    for seed in range(100):
        change = 2000 + 7 * seed
        hits += found(after(new(algorithm), *signals(change + 50, [change], seed)), [change])
    assert hits >= 95


@pytest.mark.slow
@each_rule
def test_ten_million_steady_samples_raise_nothing(algorithm):
    f = after(new(algorithm), *signals(10_000_000))
    assert not f.events
    assert f.stats["state"] == "steady"


@pytest.mark.slow
@each_rule
@pytest.mark.parametrize("colour", [0, 0.9])
@pytest.mark.parametrize("noise_follows", [False, True])
@pytest.mark.parametrize("gain", [10, 0.1])
def test_a_change_of_level_and_back_is_no_change(algorithm, colour, noise_follows, gain):
    for seed in range(10):
        level = np.ones(9000)
        level[2000 + 53 * seed :][: 100 + 400 * seed] = gain
        x = level * lfilter([np.sqrt(1 - colour**2)], [1, -colour], noise(9000, seed))
        d = through(plant(seed), x) + 0.1 * noise(9000, 99) * (level if noise_follows else 1)
        assert not times(after(new(algorithm), x, d))


@pytest.mark.slow
@each_rule
@pytest.mark.parametrize("value", [3, 30, 1e4, np.nan])
@pytest.mark.parametrize("signal", [0, 1])
@pytest.mark.parametrize("taps", [16, 64])
def test_a_lone_bad_sample_is_no_change(algorithm, value, signal, taps):
    for at in (3000, 3060, 3071):
        x_and_d = signals(6000)
        x_and_d[signal][at] = value
        assert not times(after(new(algorithm, taps=taps), *x_and_d))


def test_a_change_shows_through_missing_measurements():
    x, d = signals(6000, [4000])
    d[::2] = d[2000:3000] = np.nan
    assert found(after(new(), x, d), [4000])


@pytest.mark.parametrize(
    "act",
    [
        Filter.reset,
        lambda f: f.set(weights=np.ones(16)),
        lambda f: f.set(mu=1.9),
        lambda f: f.set(frozen=True),
    ],
)
def test_the_users_own_acts_are_no_change(act):
    x, d = signals(12_000)
    f = after(new(), x[:3100], d[:3100])
    act(f)
    assert not after(f, x[3100:], d[3100:]).events


def test_training_leaves_no_events_behind():
    f = new()
    f.set(alerts={"mse": {"above": 1e-9}})
    f.fit(*signals(6000, [3000]), epochs=2)
    assert not after(new(), *signals(10)).events
    assert not f.events


@each_rule
def test_each_change_is_one_event_however_samples_are_cut_or_saved(algorithm):
    changes = [3000, 11_111, 20_470]
    x, d = signals(24_000, changes)
    whole, cut = after(new(algorithm), x, d), new(algorithm)
    in_pieces(cut, x, d)
    assert found(whole, changes)
    assert cut.events == whole.events
    loaded = copy.copy(after(new(algorithm), x[:3020], d[:3020]))  # in the middle of a trial
    assert after(loaded, x[3020:], d[3020:]).events == whole.events


@pytest.mark.slow
def test_a_long_call_loses_no_event():
    heard, f = [], new()
    f.on_event = lambda event, at, message: heard.append(event)
    x = noise(2_700_000)
    f.process(x, x * (-1) ** (np.arange(len(x)) // 3000) + 0.1 * noise(len(x), 1))
    assert heard == ["changed"] * 899
    assert len(f.events) == 256


def test_a_change_before_a_stop_is_told_once():
    x, d = signals(8000, [3000])
    x[6000:] *= 100
    f = new("lms", on_divergence="stop")
    with pytest.raises(Diverged):
        f.process(x, d)
    assert found(f, [3000])
    assert f.stats["state"] == "diverged"


@pytest.mark.parametrize("scale", [1e-100, 1e-6, 1e6, 1e100])
def test_scale_does_not_matter(scale):
    x, d = signals(4000, [3000])
    assert times(after(new(), scale * x, scale * d)) == times(after(new(), x, d)) != []


@each_rule
def test_without_noise_rounding_is_no_change(algorithm):
    x = noise(60_000)
    d = np.append(through(plant(0), x)[:50_000], through(plant(1), x)[50_000:])
    assert found(after(new(algorithm), x, d), [50_000])


@pytest.mark.slow
def test_complex_signals():
    x, d = signals(4000, [3000])
    turn = np.exp(0.3j * np.arange(4000))
    assert found(after(new(dtype="complex128"), x * turn, d * turn), [3000])


def test_one_of_several_outputs():
    x, d = signals(4000, [3000])
    assert found(after(new(outputs=2), x, np.c_[signals(4000)[1], d]), [3000])


@pytest.mark.parametrize("algorithm", ["nlms", "rls"])
def test_a_bank_names_the_member_at_a_lone_filters_sample(algorithm):
    members = [signals(6000, {3: [3000], 9: [4500]}.get(member, []), member) for member in range(16)]
    x, d = np.transpose(members, (1, 2, 0))
    bank, cut = after(new(algorithm, bank=16), x, d), new(algorithm, bank=16)
    in_pieces(cut, x, d)
    assert bank.events == cut.events
    assert times(bank) == [times(after(new(algorithm), *members[member]))[0] for member in (3, 9)]
    assert "member 3 " in bank.events[0].message
    assert (bank.stats["state"], *bank.member_stats["state"][8:10]) == ("changed", "steady", "changed")


def test_the_state_and_novelty_follow_a_change():
    x, d = signals(9000, [4000])
    f, seen = new(), []
    for start, stop in ((0, 100), (100, 4000), (4000, 4060), (4060, 9000)):
        seen.append(after(f, x[start:stop], d[start:stop]).stats)
    assert [stats["state"] for stats in seen] == ["converging", "steady", "changed", "steady"]
    assert seen[2]["novelty"] > 10 > 1.3 > max(seen[1]["novelty"], seen[3]["novelty"])
    f.set(frozen=True)
    assert f.stats["state"] == "frozen"


def test_a_frozen_filter_is_a_monitor():
    x, d = signals(20_000, [3010])
    f = after(new(), x[:3000], d[:3000])
    f.set(frozen=True)
    assert found(after(f, x[3000:], d[3000:]), [3010])
    assert (f.stats["state"], len(times(f, "stalled"))) == ("changed", 1)
    after(f, *signals(4000))
    assert (f.stats["state"], f.stats["stalled"], len(f.events)) == ("frozen", False, 2)


def test_a_frozen_filter_notices_a_slow_drift():
    x, d = signals(60_000)
    f = after(new(), x[:3000], d[:3000])
    f.set(frozen=True)
    assert len(times(after(f, x, d * np.linspace(1, 1.5, len(d))))) == 1


def test_a_small_step_stalls_until_it_is_raised():
    x, d = signals(30_000, [10_000])
    f = new()
    after(f, x[:9000], d[:9000]).set(mu=1e-4)
    after(f, x[9000:20_000], d[9000:20_000])
    assert ([each.event for each in f.events], f.stats["stalled"]) == (["changed", "stalled"], True)
    f.set(mu=0.5)
    stats = after(f, x[20_000:], d[20_000:]).stats
    assert (stats["state"], stats["stalled"], len(f.events)) == ("steady", False, 2)


def test_more_noise_is_no_stall_if_the_step_is_ample():
    x, d = signals(30_000)
    d[5000:] += 0.3 * noise(25_000, 5)
    assert not times(after(new(), x, d), "stalled")


@pytest.mark.parametrize("name", ["doubletalk", "drift", "long", "noecho"])
def test_real_echo_raises_few_events(recordings, name):
    x, d = (soundfile.read(recordings / "echo" / f"{name}_{end}.wav")[0] for end in ("far", "mic"))
    samples = min(len(x), len(d))
    assert len(after(new(taps=1024), x[:samples], d[:samples]).events) <= samples / 80_000  # 5 s


def test_heartbeats_raise_no_event(recordings):
    leads = np.loadtxt(recordings / "ecg" / "FOETAL_ECG.dat")
    assert not after(new(taps=8, inputs=3), leads[:, 6:9], leads[:, 1]).events


def test_replay_notes_a_change(tmp_path):
    np.savetxt(path := tmp_path / "plant.csv", np.transpose(signals(5000, [3000])), delimiter=",")
    result = run("replay --algorithm nlms --taps 16", path)
    assert result.exit_code == 0
    assert "Note: the plant changed at about sample 3,0" in result.stderr


def test_a_filter_that_only_skips_says_so():
    x, f = np.random.default_rng(0).standard_normal(5000), Filter("nlms", taps=4)
    f.on_event, states = lambda *_: None, [f.stats["state"]]
    for d in (np.full(3, np.nan), x, np.full(5000, np.nan), x):
        f.process(x[: len(d)], d)
        states.append(f.stats["state"] == "skipping")
    assert states == ["converging", True, False, True, False]
