"""The user's thresholds on a filter's figures: how they are written, and when they count as crossed."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from livetaps.errors import Refused, unknown
from livetaps.samples import Array
from livetaps.spec.kinds import Key, Kind, Number, checked

Thresholds = dict[str, dict[str, float]]

_SHARE = Number(0, 1)
FIGURES = {
    "mse": Number(),
    "reduction_db": Number(-1e308),
    "novelty": Number(),
    "accuracy": _SHARE,
    "skipped_share": _SHARE,
}
_MARGIN, _MARGIN_DB = 0.2, 1.0  # between a threshold and its `clear`, unless that is given


class Alerts(Kind):
    allowed = (
        f"a map from any of {', '.join(FIGURES)} to a threshold: above or below, and optionally clear, as in "
        "mse:above=0.1,clear=0.05,reduction_db:below=10"
    )

    def check(self, name: str, value: Any) -> Thresholds:
        if not isinstance(value, Mapping):
            raise self.refusal(name, value)
        for figure in value:
            if figure not in FIGURES:
                raise unknown(f"figure for {name}:", figure, FIGURES)
        return {
            figure: _checked(figure, value[figure]) for figure in FIGURES if value.get(figure) is not None
        }

    def parse(self, text: str) -> Any:
        alerts: dict[str, dict[str, Any]] = {}
        figure = ""
        for item in [] if text in ("", "none") else text.split(","):
            named, _, pair = item.rpartition(":")
            key, equals, number = pair.partition("=")
            if not (equals and (figure := named.strip() or figure)):
                return text
            alerts.setdefault(figure, {})[key.strip()] = super().parse(number)
        return alerts


def _checked(figure: str, given: Any) -> dict[str, float]:
    owner = f"the alert on {figure}"
    keys = dict.fromkeys(("above", "below", "clear"), Key(FIGURES[figure], None, ""))
    filled = checked(owner, keys, given) if isinstance(given, Mapping) else {}
    threshold = {key: value for key, value in filled.items() if value is not None}
    if ("above" in threshold) == ("below" in threshold):
        raise Refused(f'{owner} needs either above or below, as in {{"{figure}": {{"above": 0.5}}}}')
    side, sign, limit, clear = _bounds(figure, threshold)
    if sign * clear > sign * limit:
        raise Refused(f"{owner} is raised {side} {limit:g}, so clear cannot be {side} that, as {clear:g} is")
    return threshold


def _bounds(figure: str, threshold: Mapping[str, float]) -> tuple[str, int, float, float]:
    """The side that raises the alert, in a word and as a sign, and where it is raised and cleared."""
    side, sign = ("above", 1) if "above" in threshold else ("below", -1)
    limit = threshold[side]
    room = min(limit, 1 - limit) if FIGURES[figure] is _SHARE else limit
    margin = _MARGIN_DB if figure == "reduction_db" else _MARGIN * room
    return side, sign, limit, threshold.get("clear", limit - sign * margin)


class Crossing(NamedTuple):
    reading: int  # its index
    event: str
    words: str  # what follows the figure's name and value in a sentence


def crossings(
    figure: str, threshold: Mapping[str, float], raised: Array, members: Array, values: Array
) -> Iterator[Crossing]:
    """Take readings, each member's in order of time, and update its flag in `raised`. NaN changes nothing."""
    side, sign, limit, clear = _bounds(figure, threshold)
    beyond, back = sign * values > sign * limit, sign * values <= sign * clear
    if not np.where(raised[members], back, beyond).any():
        return
    for reading in np.flatnonzero(beyond | back).tolist():
        if beyond[reading] != raised[members[reading]]:
            raised[members[reading]] = beyond[reading]
            if beyond[reading]:
                yield Crossing(reading, "alert", f"{side} the threshold of {limit:g}")
            else:
                yield Crossing(reading, "cleared", f"no longer {side} {clear:g}")
