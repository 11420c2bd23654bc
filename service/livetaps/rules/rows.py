"""The layout of the rules whose kernels work on `kernels.rows`."""

from typing import Any

from livetaps.kernels.jit import Array
from livetaps.kernels.rows import fields_for
from livetaps.rules import Rule, losses, starts_of
from livetaps.spec import Spec


class InRows(Rule):
    """`learned` begins with a row for each output: its weights, laid out like a regressor, and any offset."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.bias: bool = spec.get("bias", False)
        self.count = self.width + self.bias
        self._fields = fields_for(self.width, self.bias, self.dtype)
        self.row: int = self._fields["row"]

    def lay_out(self, rows: dict[str, int], others: dict[str, int]) -> dict[str, Any]:
        """Follow the weights with more rows, and then other arrays. Gives the record's fields for them."""
        self._rows = {"weights": self.outputs} | rows
        self._sizes = {name: count * self.row for name, count in self._rows.items()} | others
        self._sizes["thresholds"] = self.outputs * losses.follows(self.spec)
        self._starts = starts_of(self._sizes)
        self.size = self._starts["end"]
        loss = losses.loss_fields(self.spec, self._starts["thresholds"]) if "loss" in self.spec else {}
        return self._fields | self._starts | loss

    def view(self, learned: Array, name: str) -> Array:
        values = learned[self._starts[name] :][: self._sizes[name]]
        return values.reshape(-1, self.row)[:, : self.count] if name in self._rows else values

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        parts = {name: [self.view(learned, name)] for name, size in self._sizes.items() if size}
        (rows,) = parts["weights"]
        parts["weights"] = [self.newest_first(rows[:, : self.width])]
        return parts | ({"offset": [rows[:, self.width]]} if self.bias else {})
