"""The service's log: no text from a user can forge a line of it, and no flood can fill it."""

import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from livetaps_client.terminal.text import printable

BURST, PERIOD = 20, 60.0  # lines of one kind, in so many seconds
_LONGEST = 2000  # characters of a message


@dataclass
class _Ration:
    since: float
    used: int = 0


class Rationed(logging.Filter):
    """A line's kind is the place in the code that logs it, so users cannot make new kinds."""

    def __init__(self) -> None:
        super().__init__()
        self._rations: dict[tuple[str, int], _Ration] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        ration = self._rations.setdefault((record.pathname, record.lineno), _Ration(record.created))
        note = ""
        if not 0 <= record.created - ration.since < PERIOD:
            if ration.used > BURST:
                note = f" [{ration.used - BURST:,} earlier lines like this were left out]"
            ration.since, ration.used = record.created, 0
        ration.used += 1
        if ration.used > BURST:
            return False
        if ration.used == BURST:
            note = " [more lines like this are left out for up to a minute]"
        record.msg, record.args = record.getMessage()[:_LONGEST] + note, None
        return True


class Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        trace = text.split("\n") if (text := _traceback(self, record)) else []
        lines = [f"{_time(record)} {record.levelname} {record.getMessage()}", *trace]
        return "\n    ".join(map(printable, lines))


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if trace := _traceback(self, record):
            line["traceback"] = trace
        return json.dumps(line)


def start_log(form: str) -> logging.Logger:
    handler = logging.StreamHandler()
    handler.setFormatter(Json() if form == "json" else Plain())
    handler.addFilter(Rationed())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    log = logging.getLogger("livetaps")
    log.setLevel(logging.INFO)
    return log


def _traceback(formatter: logging.Formatter, record: logging.LogRecord) -> str | None:
    """One from a worker is text already."""
    return formatter.formatException(record.exc_info) if record.exc_info else record.exc_text


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
