"""The spec: one flat map that defines a filter. Python, the wire, config files and flags all read it here."""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from livetaps.errors import Refused, TooLarge, shown, unknown
from livetaps.spec import families
from livetaps.spec.keys import KEYS, MOST_DELAY, Algorithm, Spec
from livetaps.spec.kinds import checked

__all__ = ["ALGORITHMS", "KEYS", "Spec", "resolve"]

ALGORITHMS: dict[str, Algorithm] = {}
for _found in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
    _family = import_module(_found.name)
    KEYS.update(_family.KEYS)
    ALGORITHMS.update(_family.ALGORITHMS)


def resolve(given: Mapping[str, Any]) -> Spec:
    """The spec with every key checked and every default filled in. Resolving it again changes nothing."""
    if not isinstance(given, Mapping):
        raise Refused(f"a spec must be a map of keys, not {shown(given)}")
    keys = dict(given)
    name = keys.pop("algorithm", None)
    if name is None:
        raise Refused(f"a spec needs an algorithm: one of {', '.join(ALGORITHMS)}")
    if not isinstance(name, str) or name not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    algorithm = ALGORITHMS[name]
    taken = algorithm.keys
    for key in keys:
        if key in KEYS and key not in taken:
            raise Refused(f"{name} does not take {key}; it takes {', '.join(taken)}")
    spec: Spec = {"algorithm": name} | checked(name, taken, keys)
    if spec["predict"]:
        _settle_prediction(spec, keys)
    held = abs(spec["delay"] or spec["predict"] or 0) * spec["outputs" if spec["delay"] < 0 else "inputs"]
    held *= spec["bank"] or 1
    if held > MOST_DELAY:
        raise TooLarge(f"this spec holds back {held:,} values (delay × columns); the limit is {MOST_DELAY:,}")
    algorithm.settle(spec)
    return spec


def _settle_prediction(spec: Spec, given: Mapping[str, Any]) -> None:
    if spec["delay"]:
        raise Refused("predict already holds the input back, so delay must be 0; raise predict instead")
    columns = {spec[key] for key in ("inputs", "outputs") if given.get(key) is not None}
    if len(columns) > 1:
        raise Refused("with predict the input is d itself, so inputs must equal outputs; leave inputs out")
    spec["inputs"] = spec["outputs"] = max(columns, default=1)
