"""What surrounds every rule: the delay, missing samples, the regressor and the schedule.

An algorithm's twin is `twins/NAME.py`. Its `Twin(spec, weights)` has `weights`, and `step(u, d, mu)` gives y.
The module may have NEEDS, keys that every test must give it, and OPTIONS, more sets of keys to test it with.
A twin that is `blind` is given None for a missing d, and leaves what it aimed for in `target`.
"""

import math
from importlib import import_module

import numpy as np

from livetaps.spec.terms import has_terms
from twins import terms


def twin_of(algorithm):
    return import_module(f"twins.{algorithm}")


def step_size(mu, k):
    if not isinstance(mu, dict):
        return mu
    if mu["schedule"] == "piecewise":
        return [step for at, step in mu["points"] if at <= k][-1]
    t = (k % mu["scale"] if mu.get("repeat") else k) / mu["scale"]
    share = {
        "inverse": (1 + t) ** -mu.get("power", 1),
        "exponential": math.exp(-t),
        "linear": 1 - min(t, 1),
        "cosine": (1 + math.cos(math.pi * min(t, 1))) / 2,
    }[mu["schedule"]]
    return mu["end"] + (mu["start"] - mu["end"]) * share


def held_back(values, by):
    return np.vstack([np.zeros((max(by, 0), values.shape[1])), values])[: len(values)]


def run(spec, weights, x, d, frozen=range(0)):
    """y, e, the final weights and the number of samples skipped."""
    twin_class, length = twin_of(spec["algorithm"]).Twin, spec["taps"] or 1
    twin = terms.Twin(twin_class, spec, weights) if has_terms(spec) else twin_class(spec, weights)
    blind, batch = getattr(twin, "blind", False), spec.get("batch") or spec.get("oversampling", 1)
    d = np.reshape(x if d is None else d, (len(x if d is None else d), -1))
    if spec.get("classes"):
        d = np.where(np.isfinite(d), d == np.arange(spec["classes"]), np.nan)
    x = held_back(d if x is None else x.reshape(len(x), -1), spec["predict"] or spec["delay"])
    d = held_back(d, -spec["delay"])
    missing, measured = ~np.isfinite(x).all(1), np.isfinite(d).all(1)
    usable = (measured | blind) & ~missing
    for n in np.flatnonzero(missing[1:] & missing[:-1]) + 1:
        usable[n : n + length] = False

    taps, y, learned = np.zeros((spec["inputs"], length)), np.empty_like(d), 0
    for n in range(len(d)):
        taps = np.column_stack([np.where(np.isfinite(x[n]), x[n], taps[:, 0]), taps[:, :-1]])
        adapts = bool(usable[n]) and n not in frozen
        mu = step_size(spec.get("mu", 1.0), learned // batch) if adapts else 0
        if blind:
            y[n] = twin.step(taps.ravel(), d[n] if measured[n] else None, mu)
            d[n] = twin.target
        elif has_terms(spec):
            y[n] = twin.step(taps.ravel(), d[n] if measured[n] else np.zeros_like(d[n]), mu, measured[n])
        else:
            y[n] = twin.step(taps.ravel(), d[n] if usable[n] else np.zeros_like(d[n]), mu)
        learned += adapts
    return y, np.where(usable[:, None], d - y, np.nan), twin.weights, int((~usable).sum())
