"""The `envelope` publication: the least, the greatest and the RMS of the errors, in bins of equal length."""

from typing import Any

from livetaps.filter.bins import Bins
from livetaps.samples import Shapes

MOST_BINS = 256  # in a message
_MOST_VALUES = 4096  # in each of its arrays, unless one bin has more


class Envelope(Bins):
    """Of one stream's consecutive samples from `at`, for one message."""

    def __init__(self, shapes: Shapes, at: int) -> None:
        super().__init__(max(1, min(MOST_BINS, _MOST_VALUES // shapes.outputs)), shapes.outputs)
        self.shapes, self._at = shapes, at

    def fields(self) -> dict[str, Any]:
        arrays = self.read()
        return {
            "at": self._at,
            "samples": self.samples,
            "step": self.step,
            "dtype": "float64",
            "shape": (len(arrays["rms"]), *self.shapes.y_row),
        } | {name: values.tobytes() for name, values in arrays.items()}
