"""`--delay auto`: the delay that puts the response's peak a little way into the taps."""

from typing import Any

import numpy as np

from livetaps.errors import Refused
from livetaps.spec import ALGORITHMS, Spec
from livetaps_client.cli.filter_choice import DEFAULTS
from livetaps_client.cli.reporting import note
from livetaps_client.recordings import Signals
from livetaps_client.terminal.text import offset_from_x

_FRAMES = 8  # of the finder's, from the start of the recording
_LEAD_SHARE, _MOST_LEAD = 4, 64  # a quarter of the taps come before the peak, up to that many


def with_found_delay(chosen: Spec, signals: Signals) -> Spec:
    if chosen.get("delay") != "auto":
        return chosen
    if not (signals.x_signals and signals.d_names):
        raise Refused("--delay auto finds how far d is behind x, so it needs both; give a number")
    if (lag := _lag(signals, chosen.get("bank") or 1)) is None:
        note("no lag between x and d stands out, so the delay is 0")
        return chosen | {"delay": 0}
    algorithm = ALGORITHMS.get(chosen.get("algorithm", ""))
    taps: Any = chosen.get("taps") or (algorithm and algorithm.keys["taps"].default) or DEFAULTS["taps"]
    delay = lag - min((taps + 2) // _LEAD_SHARE, _MOST_LEAD)
    if lag >= 0:
        delay = max(delay, 0)  # holding d back would make every answer late, for taps that no cause needs
    note(f"{offset_from_x(lag)}, so the delay is {delay}, which puts the peak at tap {lag - delay}")
    return chosen | {"delay": delay}


def _lag(signals: Signals, members: int) -> int | None:
    """A bank goes by its first member."""
    from livetaps.analysis.delay import DelayFinder

    inputs, outputs = (max(count // members, 1) for count in (signals.x_signals, len(signals.d_names)))
    finder = DelayFinder(inputs * outputs)
    samples = finder.frame * (1 if signals.live else _FRAMES) // members or 1
    x, d = (np.concatenate(blocks)[:samples] for blocks in zip(*signals.beginning(samples), strict=True))
    x, d = (np.where(np.isfinite(each), each, np.nan) for each in (x[:, :inputs], d[:, :outputs]))
    for at in range(0, len(d), finder.frame):
        finder.add(x[at : at + finder.frame], d[at : at + finder.frame])
    return finder.find()
