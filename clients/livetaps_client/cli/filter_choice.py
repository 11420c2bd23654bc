"""A filter's spec, from the flags that were given and from what the recording holds."""

import math

from livetaps.errors import Refused
from livetaps.spec import Spec, resolve
from livetaps_client.cli.options import flag_of
from livetaps_client.cli.source import Source
from livetaps_client.recordings import Signals
from livetaps_client.terminal.text import describe

DEFAULTS = {"algorithm": "auto", "taps": 32}


def open_signals(source: Source, keys: Spec) -> Signals:
    """With tones and no --taps, there is an x only if a second file or --x gives one."""
    tones_alone = keys.get("tones") and not (keys.get("taps") or source.x or len(source.paths) > 1)
    has_x = not (keys.get("predict") or tones_alone)
    return source.open(has_x, keys.get("dtype", "").startswith("complex"))


def new_spec(chosen: Spec, signals: Signals) -> Spec:
    if "mu" in chosen and "algorithm" not in chosen:
        raise Refused(
            "--mu needs --algorithm, since a step means something else to each rule; try --algorithm nlms"
        )
    members = chosen.get("bank", 1)
    from_file: Spec = {
        "inputs": math.ceil(signals.x_signals / members) or None,
        "outputs": math.ceil(len(signals.d_names) / members),
        "dtype": "complex128" if signals.is_complex else None,
        "rate": signals.rate,
    }
    if not (signals.x_signals or chosen.get("predict")):
        from_file["taps"] = None
    return resolve(DEFAULTS | from_file | chosen)


def loaded_spec(saved: Spec, chosen: Spec) -> Spec:
    for name, value in chosen.items():
        if name not in ("mu", "rate") and value != saved.get(name):
            raise Refused(
                f"{flag_of(name)} cannot change the saved filter ({describe(saved)}); "
                "leave it out, or start a new filter without --load"
            )
    return saved


def check_columns(spec: Spec, signals: Signals) -> None:
    members = spec["bank"] or 1
    for key, signal, columns in (("inputs", "x", signals.x_signals), ("outputs", "d", len(signals.d_names))):
        if columns and columns != members * spec[key]:
            each = f" for each of the bank's {members:,} members" if spec["bank"] else ""
            raise Refused(
                f"the filter's {key} is {spec[key]}{each}, but {signal} has {columns} column(s); "
                f"choose them with --{signal}"
            )
