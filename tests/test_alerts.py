"""The user's thresholds."""

import copy

import numpy as np
import pytest

from livetaps import Filter, Refused
from livetaps.alerts import Alerts
from signals import PLANT, in_pieces, noise, through

LOUD = {"mse": {"above": 0.1, "clear": 0.05}}


def frozen(alerts, **keys):
    """Its weights stay zero, so e is d."""
    f = Filter("nlms", taps=4, **keys)
    f.set(frozen=True, alerts=alerts)
    return f


def with_powers(*powers):
    """An x, and a d with one of these powers in each period."""
    d = np.repeat(np.sqrt(powers), 512) * (-1) ** np.arange(512 * len(powers))
    return noise(len(d)), d


def heard(f):
    return [(event, at) for event, at, _ in f.events]


def test_an_alert_is_raised_once_and_cleared_beyond_the_hysteresis():
    signals = with_powers(0.01, 0.2, 0.09, 0.2, 0.06, 0.04, 0.09, 0.3)
    whole, cut = frozen(LOUD), frozen(LOUD)
    whole.process(*signals)
    in_pieces(cut, *signals)
    assert heard(whole) == heard(cut) == [("alert", 1023), ("cleared", 3071), ("alert", 4095)]
    assert whole.events[0].message == "mse is 0.2, above the threshold of 0.1"
    assert whole.stats["alerts"] == ["mse"]


def test_there_is_hysteresis_by_default():
    f = frozen({"mse": {"above": 0.1}})
    f.process(*with_powers(0.01, 0.11, 0.09, 0.11, 0.07))
    assert heard(f) == [("alert", 1023), ("cleared", 2559)]


def test_a_raised_alert_survives_saving_a_reset_and_the_same_setting():
    f = frozen(LOUD)
    f.process(*with_powers(1))
    loaded, heir = copy.copy(f), Filter("lms", taps=2)
    heir.take_over(f)
    assert (heir.alerts, heir.stats["alerts"]) == (LOUD, ["mse"])
    loaded.set(alerts=LOUD)
    loaded.reset()
    loaded.process(*with_powers(1, 0))
    assert heard(loaded) == [("cleared", 1535)]
    f.set(alerts={})
    assert "alerts" not in f.stats


def test_reduction_novelty_and_skipped_samples():
    x = noise(9000)
    d = through(PLANT, x) + 0.01 * noise(9000, 1)
    d[4000:] *= -1
    d[7168:7400] = np.nan
    f = Filter("nlms", taps=4, mu=0.5)
    f.process(x[:2048], d[:2048])
    f.set(alerts={"reduction_db": {"below": 30}, "novelty": {"above": 5}, "skipped_share": {"above": 0.1}})
    f.process(x[2048:], d[2048:])
    for figure in f.alerts:
        assert [each.event for each in f.events if each.message.startswith(figure)] == ["alert", "cleared"]


@pytest.mark.slow
def test_accuracy():
    x = noise(4000)
    f = Filter("mlp", taps=1, classes=2)
    f.set(alerts={"accuracy": {"below": 0.7}})
    f.process(x, x > 0)
    assert f.stats["alerts"] == []
    f.process(x, noise(4000, 1) > 0)
    assert f.stats["alerts"] == ["accuracy"]


def test_each_member_of_a_bank_has_its_own():
    x, d = with_powers(0.01, 0.2)
    bank = frozen(LOUD, bank=16)
    bank.process(np.outer(x, np.ones(16)), np.outer(d, np.isin(np.arange(16), (2, 5))))
    assert list(bank.events) == [("alert", 1023, "mse of members 2 and 5 is above the threshold of 0.1")]
    assert bank.member_stats["alerts"][1:3].tolist() == [[], ["mse"]]


@pytest.mark.parametrize(
    ("alerts", "words"),
    [
        ("mse", "must be a map"),
        ({"msee": {"above": 1}}, "mse"),
        ({"mse": 0.1}, "either above or below"),
        ({"mse": {"above": 1, "below": 0}}, "either above or below"),
        ({"mse": {"over": 1}}, "over"),
        ({"mse": {"above": np.nan}}, "finite"),
        ({"mse": {"above": 1, "clear": 2}}, "clear cannot be above"),
        ({"accuracy": {"below": 90}}, "at most 1"),
    ],
)
def test_bad_thresholds_are_refused(alerts, words):
    f = frozen(LOUD)
    with pytest.raises(Refused, match=words):
        f.set(alerts=alerts)
    assert f.alerts == LOUD


def test_the_command_lines_form():
    text = "mse:above=0.1,clear=0.05,reduction_db:below=-3"
    assert Alerts().parse(text) == LOUD | {"reduction_db": {"below": -3}}
    assert Alerts().parse("none") == {}
