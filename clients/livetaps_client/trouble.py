"""What is wrong with a stream and what to do about it, from its row in `list` or an overview."""

from collections.abc import Callable, Mapping
from typing import Any

from livetaps_client.terminal.shell import command_line
from livetaps_client.terminal.text import duration, number

Row = Mapping[str, Any]


def _command(verb: str, row: Row, **options: Any) -> str:
    return f"`{command_line(verb, [row['stream']], options)}`"


def _damaged(row: Row) -> str:
    return f"Its files are damaged ({row['damaged']}): {_command('repair', row)} keeps what is sound."


def _away(row: Row) -> str:
    return "Its shard is down, and these figures are the last that were known: see the service's log."


def _diverged(row: Row) -> str:
    if row["stopped"]:
        return f"It diverged and has stopped: run {_command('set', row, reset=True)} with a smaller --mu."
    return f"It diverged and went back to good weights: give {_command('set', row)} a smaller --mu."


def _alerted(row: Row) -> str:
    crossed = " and ".join(
        f"{name} ({number(row[name])})" if name in row else name for name in row.get("alerts", ())
    )
    return f"Past your threshold on {crossed}: check its signals, or the limits in {_command('get', row)}."


def _stalled(row: Row) -> str:
    if row["frozen"]:
        return f"The error has risen while it is frozen: run {_command('set', row, frozen=False)}."
    return (
        f"The error has risen and the step is too small to answer: give {_command('set', row)} a larger --mu."
    )


def _silent(row: Row) -> str:
    lately = f" for {duration(row['idle'])}" if row.get("idle") else ""
    return f"No samples have come{lately}: check the program that feeds it."


def _skipping(row: Row) -> str:
    return "Its samples are all skipped, since x or d is NaN or infinite: check the sensor."


def _changed(row: Row) -> str:
    if row["frozen"]:
        return f"The plant changed while it is frozen: run {_command('set', row, frozen=False)}."
    return "The plant changed and it is learning again: if that is unexpected, check the equipment."


# The most urgent first.
_TROUBLES: dict[str, Callable[[Row], str]] = {
    "away": _away,
    "damaged": _damaged,
    "diverged": _diverged,
    "silent": _silent,
    "skipping": _skipping,
    "stalled": _stalled,
    "alerts": _alerted,
    "changed": _changed,
}


def state_of(row: Row) -> str:
    """A stream that is not loaded yet may have been saved without one."""
    return "damaged" if row.get("damaged") else str(row.get("state", "loading"))


def condition(row: Row) -> str:
    """The state, with what else is amiss: `steady+alert`."""
    return state_of(row) + "+stalled" * bool(row.get("stalled")) + "+alert" * bool(row.get("alerts"))


def _worst(row: Row) -> str | None:
    """A trouble is either a state, or a key of the row that is set."""
    return next((name for name in _TROUBLES if row.get("state") == name or row.get(name)), None)


def urgency(row: Row) -> int:
    """Less is more urgent."""
    return [*_TROUBLES, None].index(_worst(row))


def trouble(row: Row) -> str | None:
    """One sentence, or None if all is well. It may hold the stream's name, quoted for a shell."""
    worst = _worst(row)
    return _TROUBLES[worst](row) if worst else None
