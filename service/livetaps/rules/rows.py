"""The layout of the rules whose kernels work on `kernels.rows`."""

from livetaps.kernels.jit import Array
from livetaps.kernels.rows import row_for
from livetaps.rules import Rule, losses, starts_of
from livetaps.spec import Spec


class InRows(Rule):
    """`learned` begins with a row for each output: its weights, laid out like a regressor, and any offset."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.count: int = self.width + spec["bias"]
        self.row = row_for(self.count, self.dtype)

    def lay_out(self, rows: dict[str, int], others: dict[str, int]) -> dict[str, int]:
        """Follow the weights with more rows, and then other arrays. Gives the record's fields for them."""
        self._rows = {"weights": self.outputs} | rows
        self._sizes = {name: count * self.row for name, count in self._rows.items()} | others
        self._sizes["thresholds"] = self.outputs * losses.follows(self.spec)
        self._starts = starts_of(self._sizes)
        self.size = self._starts["end"]
        return self._starts | losses.loss_fields(self.spec, self._starts["thresholds"]) | {"row": self.row}

    def view(self, learned: Array, name: str) -> Array:
        values = learned[self._starts[name] :][: self._sizes[name]]
        return values.reshape(-1, self.row)[:, : self.count] if name in self._rows else values

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        parts = {name: [self.view(learned, name)] for name, size in self._sizes.items() if size}
        (rows,) = parts["weights"]
        parts["weights"] = [self.newest_first(rows[:, : self.width])]
        return parts | ({"offset": [rows[:, self.width]]} if self.spec["bias"] else {})
