"""What a picture needs of a replay, in the same memory however long that is."""

from collections.abc import Sequence

import numpy as np

from livetaps.samples import Array, Shapes
from livetaps.spec import Spec

MOST_SHOWN = 3  # columns of x, and of d
MOST_CLASSES = 24  # in the table of answers
_RECENT = 2000


class Envelope:
    """Each column's least, greatest, sum and count over spans of samples, which double as the signal grows.

    Missing values are left out. The result does not depend on how the signal was cut into blocks.
    """

    _FOLDS = (np.fmin, np.fmax, np.add, np.add)
    _EMPTY = np.array([np.nan, np.nan, 0, 0])[:, None, None]

    def __init__(self, columns: int, spans: int = 2048) -> None:
        self.count, self.span = 0, 1
        self._figures = np.tile(self._EMPTY, (1, columns, spans))

    def add(self, block: Array) -> None:
        end, spans = self.count + len(block), self._figures.shape[2]
        while end > self.span * spans:
            for fold, figure in zip(self._FOLDS, self._figures, strict=True):
                figure[:, : spans // 2] = fold(figure[:, ::2], figure[:, 1::2])
            self._figures[..., spans // 2 :] = self._EMPTY
            self.span *= 2
        if len(block):
            first, into = divmod(self.count, self.span)
            starts = np.arange(-into, len(block), self.span).clip(0)
            rows = np.ascontiguousarray(block.T, float)
            known = abs(rows) < 1e200  # so that no sum, and no axis, overflows
            values, terms = (
                (rows, rows) if known.all() else (np.where(known, rows, gap) for gap in (np.nan, 0))
            )
            figures = self._figures[..., first : first + len(starts)]
            for fold, figure, new in zip(self._FOLDS, figures, (values, values, terms, known), strict=True):
                fold(figure, fold.reduceat(new, starts, axis=1, dtype=float), out=figure)
        self.count = end

    def extremes(self) -> tuple[Array, Array, Array]:
        """The middle of each span, and a row for each column of the least values and of the greatest."""
        middles = self._middles(self.span)
        return middles, self._figures[0, :, : len(middles)], self._figures[1, :, : len(middles)]

    def bounds(self, column: int) -> tuple[float, float]:
        """The least and greatest value of all, or NaN if there is none."""
        return np.fmin.reduce(self._figures[0, column]), np.fmax.reduce(self._figures[1, column])

    def means(self, least_span: float) -> tuple[Array, Array]:
        """The middles of spans of at least that many samples, and a row of means for each column."""
        merged = max(int(np.ceil(least_span / self.span)), 1)
        middles = self._middles(merged * self.span)
        sums, counts = np.add.reduceat(self._figures[2:], merged * np.arange(len(middles)), axis=2)
        return middles, sums / np.where(counts, counts, np.nan)

    def _middles(self, span: int) -> Array:
        starts = np.arange(0, self.count, span)
        return np.asarray((starts + np.minimum(starts + span, self.count) - 1) / 2)


class Trace:
    """Give it blocks with one axis of columns. A complex signal is traced by its magnitude."""

    def __init__(
        self, spec: Spec, title: str, x_names: Sequence[str], d_names: Sequence[str], rate: float | None
    ) -> None:
        self.spec, self.shapes, self.title, self.rate = spec, Shapes(spec), title, rate
        shapes = self.shapes
        self.x_names = _names("x", x_names, 0 if shapes.predicts else shapes.inputs)
        self.d_names = self.x_names if shapes.reconstructs else _names("d", d_names, shapes.targets)
        self.x = Envelope(min(len(self.x_names), MOST_SHOWN))
        self.d, self.y, self.e = (Envelope(min(len(self.d_names), MOST_SHOWN)) for _ in "dye")
        # The power of d and of e; or whether the answer was right, and the true class's probability.
        self.scores = Envelope(2)
        self.recent = np.empty((0, 2), shapes.dtype)  # the last values of the first d and y
        self.answers = np.zeros((min(shapes.classes or 0, MOST_CLASSES),) * 2, int)  # by true class

    def add_input(self, x: Array) -> None:
        if self.x_names:
            self.x.add(_traced(x))

    def add(self, d: Array, y: Array, e: Array) -> None:
        if not d.shape[1]:  # the recording has none
            d = np.full((len(y), len(self.d_names)), np.nan, self.shapes.dtype)
        with np.errstate(all="ignore"):  # a filter may diverge
            if self.shapes.classes:
                self._add_answers(d, y.reshape(*d.shape, self.shapes.classes))
                return
            for envelope, signal in ((self.d, d), (self.y, y), (self.e, e)):
                envelope.add(_traced(signal))
            self.scores.add(np.stack([_mean_known(abs(signal) ** 2.0) for signal in (d, e)]).T)
        self.recent = np.vstack([self.recent, np.hstack([d[-_RECENT:, :1], y[-_RECENT:, :1]])])[-_RECENT:]

    def _add_answers(self, d: Array, y: Array) -> None:
        known = np.isfinite(d)
        truth, answer = np.where(known, d, 0).astype(int), y.argmax(axis=2)
        scores = (answer == truth, np.take_along_axis(y, truth[..., None], axis=2)[..., 0])
        self.scores.add(np.stack([_mean_known(np.where(known, score, np.nan)) for score in scores]).T)
        listed = known & (np.maximum(truth, answer) < MOST_CLASSES)
        np.add.at(self.answers, (truth[listed], answer[listed]), 1)


def _names(signal: str, given: Sequence[str], count: int) -> list[str]:
    given = given if len(given) == count else [""] * count
    return [
        name if name and not name.isdigit() else f"{signal}{n if count > 1 else ''}"
        for n, name in enumerate(given, 1)
    ]


def _traced(block: Array) -> Array:
    shown = block[:, :MOST_SHOWN]
    return abs(shown) if np.iscomplexobj(shown) else shown


def _mean_known(block: Array) -> Array:
    if block.shape[1] == 1:
        return block[:, 0]
    return np.asarray(np.nansum(block, axis=1) / (~np.isnan(block)).sum(axis=1))
