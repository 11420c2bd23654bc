"""A classifier's recording: which column holds the classes, how many there are, and their labels."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from livetaps.errors import Refused, shown
from livetaps.spec import ALGORITHMS, Spec
from livetaps.spec.keys import MOST_CLASSES
from livetaps_client.cli.source import Source
from livetaps_client.recordings import Recording, Signals
from livetaps_client.recordings.recording import is_number
from livetaps_client.recordings.signals import exported_columns

_FIGURE = re.compile(r"[-+.]?[0-9]")  # how a date, or a number that is miswritten, begins
_MOST_SHOWN = 20


def as_flags(columns: Iterable[int]) -> tuple[str, ...]:
    return tuple(str(column + 1) for column in columns)


def _must_classify(keys: Spec) -> bool:
    return bool(keys.get("classes") or keys.get("labels") or keys.get("algorithm") == "bayes")


def _may_classify(keys: Spec) -> bool:
    """A whole spec, as a saved filter has, says so itself."""
    algorithm = ALGORITHMS.get(keys.get("algorithm", "mlp"))
    return _must_classify(keys) or bool(algorithm and "classes" in algorithm.keys and "classes" not in keys)


def with_table_columns(source: Source, keys: Spec) -> Source:
    """For a classifier, d is by default the last column if that is text, and x every other signal."""
    if not _may_classify(keys):
        return source
    file = source.recordings[0]
    if exported_columns(file):
        return source
    d = [column for wanted in source.d for column in file.find(wanted)]
    if not d and _must_classify(keys):
        d = [column for column in file.texts if _are_words(_labels_in(file, column))][-1:]
    elif not d and len(file.signals) > 2 and len(file.names) - 1 in file.texts:
        d = file.texts[-1:]
    if len(d) != 1 or not (
        _must_classify(keys) or (d[0] in file.texts and _are_words(_labels_in(file, d[0])))
    ):
        return source
    return replace(source, x=source.x or as_flags(c for c in file.signals if c not in d), d=as_flags(d))


def number_labels(signals: Signals, keys: Spec) -> None:
    """Have d's labels read as their places among the filter's, or else in alphabetical order."""
    file, columns = signals.d_file, signals.d_columns
    texts = all(column in file.texts for column in columns)
    labels: list[str] = keys.get("labels") or []
    if labels:
        if texts or any(map(is_number, labels)):  # otherwise d holds the classes' numbers already
            file.labels = dict.fromkeys(columns, labels)
        return
    if not texts:
        return
    labels = sorted({label for column in columns for label in _labels_in(file, column)})
    if not (_must_classify(keys) or _are_words(labels)):
        return  # reading will say which cell is not a number
    where = f"{file.path}, column {file.label(columns[0])},"
    if not _may_classify(keys):
        raise Refused(
            f"{where} does not hold numbers but labels, such as {shown(labels[0])}, "
            "which need a new classifier: --algorithm mlp or bayes"
        )
    if not 2 <= len(labels) <= MOST_CLASSES:
        found = f"only the label {shown(labels[0])}" if len(labels) == 1 else "too many different labels"
        raise Refused(f"{where} holds {found}; a classifier takes from 2 to {MOST_CLASSES:,}")
    if keys.get("classes") not in (None, len(labels)) or ("labels" in keys and keys.get("classes")):
        raise Refused(
            f"{where} holds {len(labels):,} labels, but the filter has {keys['classes']:,} classes with no "
            "names; name them in order with --labels"
        )
    file.labels = dict.fromkeys(columns, labels)


def _labels_in(file: Recording, column: int) -> set[str]:
    """It stops once there are too many."""
    found: set[str] = set()
    for cells in file.cells(column):
        found |= set(cells.unique()) - set(file.hints.missing_texts)
        if len(found) > MOST_CLASSES:
            break
    return found


def _are_words(labels: Iterable[str]) -> bool:
    labels = list(labels)
    figures = sum(bool(_FIGURE.match(label)) for label in labels)
    return len(labels) > 1 and not any(map(is_number, labels)) and figures < len(labels)


def keys_for(signals: Signals, chosen: Spec) -> Spec:
    """What the recording adds to a classifier's spec. A table of several features takes one tap."""
    keys: Spec = {}
    if labels := signals.d_file.labels.get(signals.d_columns[0]):
        keys["labels"] = labels
    elif not _must_classify(chosen):
        return keys
    elif not (chosen.get("classes") or chosen.get("labels")):
        keys["classes"] = _count_classes(signals)
    return keys | {"algorithm": "mlp"} | ({"taps": 1} if signals.x_signals > 1 else {})


def _count_classes(signals: Signals) -> int:
    highest = 1
    for block in signals.d_file.blocks(signals.d_columns):
        known = block[np.isfinite(block)]
        if (strays := known[known != np.rint(known).clip(0, MOST_CLASSES - 1)]).size:
            raise Refused(
                f"d must hold text, or class numbers from 0 to {MOST_CLASSES - 1:,}, not {strays[0]:g}; "
                "to take other numbers as names, list them as in --labels=-1,1"
            )
        highest = int(known.max(initial=highest))
    return highest + 1


def result_names(spec: Spec, d_names: list[str]) -> list[str]:
    """Of the columns of y and e."""
    if not spec.get("classes"):
        return d_names
    labels: list[str] = spec["labels"] or [str(number) for number in range(spec["classes"])]
    return labels if len(d_names) == 1 else [f"{name}_{label}" for name in d_names for label in labels]


def numbering(labels: list[str]) -> str:
    listed = [f"{number} = {label}" for number, label in enumerate(labels[:_MOST_SHOWN])]
    return ", ".join(listed) + (", ... (--json lists all)" if len(labels) > _MOST_SHOWN else "")
