"""A filter's weights, with what gives them meaning, on their way to a file or from one."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from livetaps.errors import Refused, shown
from livetaps.files import replacing
from livetaps.samples import Array, Shape
from livetaps.spec import ALGORITHMS, KEYS, Spec
from livetaps.spec.terms import has_terms
from livetaps_client.recordings.formats import handler
from livetaps_client.recordings.output import check_destination
from livetaps_client.recordings.recording import Hints

_TABLES = {".csv": "csv", ".npy": "npy", ".npz": "npz", ".wav": "wav"}
WRITERS = {suffix: f"weight_formats:write_{name}" for suffix, name in _TABLES.items()} | {
    ".h": "c_header:write_header"
}
READERS = {
    suffix: f"weight_formats:read_{name}"
    for suffix, name in (_TABLES | dict.fromkeys((".txt", ".tsv", ".dat"), "csv")).items()
}

TITLE = "livetaps weights"
# The keys of a spec that say what each weight multiplies. Unlike `labels`, none holds a user's text.
_LAYOUT = (
    *("bank", "outputs", "inputs", "taps", "delay", "predict"),
    *("tones", "harmonics", "feedback", "polynomial", "volterra"),
    *("hidden", "activation", "normalize", "classes", "components"),
)


def layout_of(spec: Spec) -> Spec:
    """Filters that agree in these keys can exchange weights. All linear algorithms do."""
    keys = {"algorithm": spec["algorithm"]} if ALGORITHMS[spec["algorithm"]].structure else {}
    return keys | {key: spec[key] for key in _LAYOUT if spec.get(key) not in (None, _usual(key))}


def _usual(key: str) -> Any:
    return {"outputs": 1, "inputs": 1, "delay": 0, "harmonics": 1}.get(key)


def _spelled(value: Any) -> str:
    """With no space, comma or quotation mark, so that it stays one word and one cell."""
    return "/".join(str(each).lower() for each in np.ravel(value).tolist())


@dataclass(frozen=True, eq=False)
class Weights:
    """
    >>> Weights.of(trained).write("room.csv")      # doctest: +SKIP
    >>> Weights.read("room.csv").apply(other)      # doctest: +SKIP
    """

    values: Array  # in the filter's shape, unless they are `tabular`
    offset: Array | None = None  # flat
    layout: Spec = field(default_factory=dict)  # empty if a file does not say
    rate: float | None = None
    tabular: bool = False  # a row for each tap and a column for each response, as a table or a sound has it
    origin: str = "the weights given"

    @classmethod
    def of(cls, source: Any) -> Self:
        """Those of a `Filter`, of a stream, or in what a stream's `get` gave."""
        if not isinstance(source, Mapping):
            live = hasattr(source, "get")  # one request, so that weights and offset are of one moment
            source = (
                source.get() if live else {key: getattr(source, key) for key in ("spec", "weights", "offset")}
            )
        offset, spec = source["offset"], source["spec"]
        return cls(
            source["weights"], None if offset is None else np.ravel(offset), layout_of(spec), spec["rate"]
        )

    @staticmethod
    def read(path: str | os.PathLike[str], hints: Hints | None = None) -> "Weights":
        path = Path(path)
        reader = handler(path, READERS, "read weights from")
        if not path.is_file():
            raise Refused(f"cannot read weights from {path}: there is no such file")
        weights: Weights = reader(path, hints or Hints())
        if weights.values.dtype.kind not in "iufc" or not weights.values.size:
            raise Refused(f"{path} holds no array of numbers")
        if len(strays := np.argwhere(~np.isfinite(np.atleast_1d(weights.values)))):
            place = "tap {} of column {}".format(*strays[0] + 1) if weights.tabular else strays[0].tolist()
            raise Refused(f"{path}: the weight at {place} is missing or infinite")
        return weights

    def write(self, path: str | os.PathLike[str]) -> list[str]:
        """The format goes by the extension. Returns notes on whatever the file could not hold."""
        path = Path(path)
        writer = handler(path, WRITERS, "write weights to")
        check_destination(path)
        if not np.isfinite(self.values).all():
            raise Refused(f"cannot write {path}: the filter has diverged, and its weights are not finite")
        with replacing(path) as draft:
            notes: list[str] = writer(self, draft, path)
        if self.layout.get("normalize") or self.layout.get("algorithm") == "bayes":
            notes.append(
                f"this filter also needs its running statistics, which {path} lacks; --save keeps all"
            )
        return notes

    def apply(self, target: Any, **others: Any) -> list[str]:
        """Give them to a `Filter` or a stream, in one `set` with any others. Returns notes."""
        changes, notes = self.changes(target.spec, target.weights.shape, target.offset is not None)
        target.set(**changes, **others)
        return notes

    @property
    def table(self) -> Array:
        return self.values if self.tabular else self.values.reshape(-1, self.values.shape[-1]).T

    def caption(self, with_offset: bool = True) -> str:
        """All but the values, as a line of text that `captioned` reads."""
        facts = self.layout | {
            "complex": np.iscomplexobj(self.values) or None,
            "rate": self.rate,
            "offset": self.offset if with_offset else None,
        }
        words = (f"{key}={_spelled(value)}" for key, value in facts.items() if value is not None)
        return f"{TITLE}: {' '.join(words)}"

    @classmethod
    def captioned(cls, values: Array, caption: str, path: Path, tabular: bool) -> Self:
        facts = dict(word.partition("=")[::2] for word in caption.partition(f"{TITLE}:")[2].split())
        try:
            if facts.pop("complex", None) and not np.iscomplexobj(values):
                values = paired(values)
            offset = None
            if "offset" in facts:
                offset = np.array(
                    facts.pop("offset").split("/"), complex if np.iscomplexobj(values) else float
                )
            layout = {key: _parsed(key, text) for key, text in facts.items()}
        except ValueError as error:
            raise Refused(f"{path}: its line of {shown(TITLE)} does not make sense ({error})") from None
        rate = layout.pop("rate", None)
        return cls(values, offset, layout, rate, tabular, str(path))

    def taps_for(self, spec: Spec) -> int | None:
        """How many taps a filter like this one needs for these weights, if their number tells."""
        if has_terms(spec) or "hidden" in spec:
            return None
        rows = spec.get("classes") or spec.get("components") or spec["outputs"]
        responses = (spec["bank"] or 1) * rows * spec["inputs"]
        if self._holds_pairs(spec, responses):
            responses *= 2
        return max(int(self.values.size // responses), 1)

    def changes(self, spec: Spec, shape: Shape, has_offset: bool) -> tuple[dict[str, Array], list[str]]:
        """What to `set` on a filter with this spec and weights of that shape, and notes. Or a refusal."""
        self._check_layout(layout_of(spec))
        if np.iscomplexobj(self.values) and not spec["dtype"].startswith("complex"):
            raise Refused(f"{self.origin} holds complex weights, but the filter's dtype is {spec['dtype']}")
        changes, notes = {"weights": self._shaped(spec, shape)}, []
        if has_offset and self.offset is not None:
            changes["offset"] = self.offset
        elif has_offset and self.layout:  # they were learned without one
            changes["offset"] = np.zeros((spec["bank"] or 1) * spec["outputs"])
        elif self.offset is not None and self.offset.any():
            notes.append(f"the offset in {self.origin} was left out, since this filter has no bias")
        if self.rate and spec["rate"] and not math.isclose(self.rate, spec["rate"], rel_tol=1e-5):
            notes.append(
                f"{self.origin} is for a rate of {self.rate:g}, but the filter's is {spec['rate']:g}; "
                "the weights were not resampled"
            )
        return changes, notes

    def _check_layout(self, wanted: Spec) -> None:
        for key in ("algorithm", *_LAYOUT) if self.layout else ():
            ours, theirs = (each.get(key, _usual(key)) for each in (self.layout, wanted))
            if ours != theirs:
                absent = "any linear one" if key == "algorithm" else "none"
                ours, theirs = (absent if each is None else _spelled(each) for each in (ours, theirs))
                raise Refused(
                    f"{self.origin} does not fit: its {key} is {ours}, but the filter's is {theirs}"
                )

    def _holds_pairs(self, spec: Spec, responses: int) -> bool:
        """Whether a complex filter gets two real columns for each response."""
        real_table = self.tabular and not self.layout and not np.iscomplexobj(self.values)
        return real_table and spec["dtype"].startswith("complex") and self.values.shape[1] == 2 * responses

    def _shaped(self, spec: Spec, shape: Shape) -> Array:
        responses, length = math.prod(shape[:-1]), shape[-1]
        values = paired(self.values) if self._holds_pairs(spec, responses) else self.values
        if self.tabular and values.shape == (length, responses):
            return values.T.reshape(shape)
        found, wanted = ([n for n in each if n > 1] for each in (values.shape, shape))
        if found in (wanted, [responses, length], [responses * length]):
            return values.reshape(shape)
        held = (
            "{:,} row(s) of {:,} column(s)".format(*values.shape) if self.tabular else f"shape {values.shape}"
        )
        needed = f"{length:,} row(s) of {responses:,} column(s)" if self.tabular else f"shape {shape}"
        keys = ", ".join(f"{key} {_spelled(value)}" for key, value in layout_of(spec).items())
        raise Refused(f"{self.origin} has {held}, but the filter ({keys}) needs {needed}")


def paired(table: Array) -> Array:
    """Complex columns from pairs of real ones."""
    if table.shape[1] % 2:
        raise Refused("complex weights need a real and an imaginary column for each response")
    return np.ascontiguousarray(table, float).view(complex)


def _parsed(key: str, text: str) -> Any:
    if key == "algorithm" and text in ALGORITHMS:
        return text
    if key not in (*_LAYOUT, "rate"):
        raise Refused(f"{shown(f'{key}={text}')} is not known")
    kind = KEYS[key].kind
    return kind.check(key, kind.parse(text.replace("/", ",")))
