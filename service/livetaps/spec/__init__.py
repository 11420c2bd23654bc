"""The spec: one flat map that defines a filter. Python, the wire, config files and flags all read it here."""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from livetaps.errors import Refused, TooLarge, shown, unknown
from livetaps.spec import families
from livetaps.spec.keys import KEYS, MOST_DELAY, Algorithm, Spec, results_of
from livetaps.spec.kinds import checked
from livetaps.spec.late import check_reach
from livetaps.spec.terms import has_terms, settle_terms, weight_groups

__all__ = ["ALGORITHMS", "KEYS", "Spec", "resolve", "weight_groups"]

ALGORITHMS: dict[str, Algorithm] = {}
for _name in ("lms", *(found.name for found in pkgutil.iter_modules(families.__path__))):  # the basics first
    _family = import_module(f"{families.__name__}.{_name}")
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
    if isinstance(keys.get("labels"), list | tuple) and keys.get("classes") is None:
        keys["classes"] = len(keys["labels"])
    spec: Spec = {"algorithm": name} | checked(name, taken, keys)
    if spec.get("classes") or spec.get("labels"):
        _check_classes(spec)
    if algorithm.reconstructs:
        _settle_without_d(spec, keys)
    if spec["predict"] or not spec["taps"]:
        _settle_without_x(spec, keys)
    if not spec.get("tones") and (spec.get("harmonics", 1) > 1 or spec.get("notch")):
        raise Refused("harmonics and notch describe tones, so give tones too, as in tones=[50]")
    held = abs(spec["delay"] or spec["predict"] or 0) * (
        results_of(spec) if spec["delay"] < 0 else spec["inputs"]
    )
    held *= spec["bank"] or 1
    if held > MOST_DELAY:
        raise TooLarge(f"this spec holds back {held:,} values (delay × columns); the limit is {MOST_DELAY:,}")
    if has_terms(spec):
        settle_terms(spec, keys, algorithm)
    else:
        algorithm.settle(spec)
    check_reach(spec)
    return spec


def _check_classes(spec: Spec) -> None:
    if spec["outputs"] > 1:
        raise Refused("with classes, d is one column of class numbers, so outputs must be 1")
    for key in ("predict", "feedback"):
        if spec.get(key):
            raise Refused(f"{key} takes d's past as a signal, which class numbers are not; leave it out")
    if not spec["taps"]:
        raise Refused("classes are told apart by x, so they need taps: 1 makes x[n] a plain feature vector")
    if (labels := spec["labels"]) and not len(labels) == len(set(labels)) == spec["classes"]:
        raise Refused(
            "labels must hold a different name for each of the classes, of which there are 2 or more"
        )


def _settle_without_d(spec: Spec, given: Mapping[str, Any]) -> None:
    for key in ("delay", "predict"):
        if spec[key]:
            raise Refused(f"{spec['algorithm']} takes x alone, so leave {key} out")
    if given.get("outputs") not in (None, spec["inputs"]):
        raise Refused(f"{spec['algorithm']} takes x alone, so outputs must equal inputs; leave outputs out")
    spec["outputs"] = spec["inputs"]


def _settle_without_x(spec: Spec, given: Mapping[str, Any]) -> None:
    if not spec["taps"] and (spec["predict"] or not spec.get("tones")):
        taps = KEYS["taps"]
        raise Refused(f"{spec['algorithm']} needs taps ({taps.meaning}): {taps.kind.allowed}")
    if spec["delay"] and not spec["taps"]:
        raise Refused("tones without taps have no x to hold back, so delay must be 0")
    if spec["delay"]:
        raise Refused("predict already holds the input back, so delay must be 0; raise predict instead")
    columns = {spec[key] for key in ("inputs", "outputs") if given.get(key) is not None}
    if len(columns) > 1:
        raise Refused("this filter takes d alone, so inputs must equal outputs; leave inputs out")
    spec["inputs"] = spec["outputs"] = max(columns, default=1)
