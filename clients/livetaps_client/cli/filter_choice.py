"""A filter's spec, from the flags that were given and from what the recording holds."""

import math
from dataclasses import replace

from livetaps.errors import Refused
from livetaps.spec import ALGORITHMS, Spec, resolve
from livetaps_client.cli import classes
from livetaps_client.cli.options import flag_of, given
from livetaps_client.cli.source import Source
from livetaps_client.recordings import Signals
from livetaps_client.recordings.complex_pairs import by_place
from livetaps_client.recordings.signals import all_signals, exported_columns, find_columns
from livetaps_client.terminal.specs import describe

DEFAULTS = {"algorithm": "auto", "taps": 32}


def _has_x(source: Source, keys: Spec) -> bool:
    """With tones and no --taps, there is an x only if a second file or --x gives one."""
    tones_alone = keys.get("tones") and not (keys.get("taps") or source.x or len(source.paths) > 1)
    return not (keys.get("predict") or tones_alone)


def open_signals(source: Source, keys: Spec, has_d: bool = True) -> Signals:
    has_x = _has_x(source, keys)
    algorithm, is_complex = ALGORITHMS.get(keys.get("algorithm", "")), _is_complex(keys)
    if algorithm and algorithm.reconstructs:
        source, has_d = _with_x_as_d(source, keys["algorithm"]), True
    elif not has_d:
        if source.d or len(source.paths) > 1 or not has_x:
            raise Refused("--no-d takes x alone: give one file, and no --d, --predict or tones without taps")
    elif has_x and len(source.paths) == 1 and not (source.x and source.d):
        labelled = classes.with_table_columns(source, keys)
        source, is_complex = labelled, is_complex if labelled is source else False
    signals = source.open(has_x, is_complex, has_d, keys.get("rate"))
    if has_d:
        classes.number_labels(signals, keys)
    return signals


def _is_complex(keys: Spec) -> bool | None:
    """None leaves it to the columns. A filter that is only ever real takes I and Q as two signals."""

    def refusal(dtype: str) -> str | None:
        try:
            resolve(DEFAULTS | given(algorithm=keys.get("algorithm"), dtype=dtype))
        except Refused as refused:
            return str(refused)
        return None

    if "dtype" in keys:
        return bool(keys["dtype"].startswith("complex"))
    only_real = keys.get("classes") or keys.get("labels") or refusal("complex128") != refusal("float64")
    return False if only_real else None


def holds_only_x(source: Source, keys: Spec) -> bool:
    """Whether one file has just the signals that a filter takes as x, and no labels."""
    if source.d or len(source.paths) > 1 or not _has_x(source, keys):
        return False
    if classes.with_table_columns(source, keys).d:
        return False
    file = source.recordings[0]
    if source.x:
        return set(file.signals) <= set(find_columns(file, source.x)) and not exported_columns(file)
    signals = by_place(file, file.signals) if _is_complex(keys) else file.signals
    inputs: int = (keys.get("bank") or 1) * keys.get("inputs", 1)
    return len(signals) == inputs


def _with_x_as_d(source: Source, algorithm: str) -> Source:
    """By default, x is then every signal."""
    if source.d or len(source.paths) > 1:
        raise Refused(f"{algorithm} reconstructs x, so there is no d: give one file and no --d")
    if source.x:
        return replace(source, d=source.x)
    file = source.recordings[0]
    exported = exported_columns(file)
    columns = (exported and exported["x"]) or all_signals(file, "--x")
    return replace(source, x=classes.as_flags(columns), d=classes.as_flags(columns))


def new_spec(chosen: Spec, signals: Signals) -> Spec:
    members = chosen.get("bank", 1)
    from_file: Spec = {
        "inputs": math.ceil(signals.x_signals / members) or None,
        "outputs": math.ceil(len(signals.d_names) / members) or 1,
        "dtype": "complex128" if signals.is_complex else None,
        "rate": signals.rate,
    }
    if not (signals.x_signals or chosen.get("predict")):
        from_file["taps"] = None
    if signals.d_names:
        from_file |= classes.keys_for(signals, chosen)
    return with_defaults(chosen, from_file)


def with_defaults(chosen: Spec, from_source: Spec) -> Spec:
    """The flags, over what the source shows, over the command line's defaults."""
    if "mu" in chosen and "algorithm" not in chosen:
        raise Refused(
            "--mu needs --algorithm, since a step means something else to each rule; try --algorithm nlms"
        )
    algorithm = ALGORITHMS.get(chosen.get("algorithm", ""))
    own_taps = {"taps": None} if algorithm and algorithm.keys["taps"].default else {}
    return resolve(DEFAULTS | from_source | own_taps | chosen)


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
