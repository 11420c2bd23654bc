"""Specs, settings and events as a person reads them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from livetaps.spec import ALGORITHMS
from livetaps.timing import spoken
from livetaps_client.terminal.text import printable

_MOST_LISTED = 16


def setting(value: Any, figure: Callable[[float], str] = "{:g}".format) -> str:
    """A value of a spec, or a setting, as it is written on the command line."""
    written = partial(setting, figure=figure)

    def pairs(keys: Any) -> str:
        return ",".join(f"{key}={written(each)}" for key, each in keys.items())

    match value:
        case {"schedule": name, "points": points, **rest}:
            steps = "/".join(f"{written(k)}:{written(mu)}" for k, mu in points)
            return f"{name}:{pairs({'points': steps} | rest)}"
        case {"schedule": name, **rest}:
            return f"{name}:{pairs(rest)}"
        case {"wait": _}:  # join
            return pairs({key: ":".join(v) if isinstance(v, list) else v for key, v in value.items()})
        case {**alerts}:
            return ",".join(f"{name}:{pairs(threshold)}" for name, threshold in alerts.items()) or "none"
        case list():
            return ",".join(written(complex(*each) if isinstance(each, list) else each) for each in value)
        case complex():
            return f"{figure(value.real)}{'-' if value.imag < 0 else '+'}{figure(abs(value.imag))}j"
        case float():
            return figure(value)
        case str():
            return printable(value)
    return str(value).lower()


def describe(spec: Mapping[str, Any]) -> str:
    """The algorithm, its step, and whatever else differs from the defaults."""
    algorithm = ALGORITHMS.get(spec["algorithm"])  # a newer service may know more of them
    defaults = {name: key.default for name, key in algorithm.keys.items()} if algorithm else {}
    chosen = [
        f"{name} {_abridged(value)}"
        for name, value in spec.items()
        if name != "algorithm" and (name == "mu" or value != defaults.get(name))
    ]
    return ", ".join([spec["algorithm"], *chosen])


def _abridged(value: Any) -> str:
    if isinstance(value, list) and len(value) > _MOST_LISTED:
        return f"{setting(value[:4])},... ({len(value):,} in all)"
    return setting(value)


def told(event: Mapping[str, Any], named: bool = False) -> str:
    whose = f"{event['stream']}: " if named and event["stream"] else ""
    when = f" ({spoken(event['t'])})" if "t" in event else ""
    return printable(f"{whose}at sample {event['at']:,}{when}, {event['event']}: {event['message']}")
