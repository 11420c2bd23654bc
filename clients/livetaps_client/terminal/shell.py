"""Commands for the user to paste into a shell."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from livetaps_client.terminal.specs import setting


def command_line(verb: str, arguments: Iterable[str | Path], options: Mapping[str, Any]) -> str:
    """`livetaps VERB ...`. An option that is None is left out, and one that is a tuple is repeated."""
    plain = [
        f"./{word}" if isinstance(word, Path) and _like_a_flag(str(word)) else str(word) for word in arguments
    ]
    flags = [word for name, value in options.items() for word in _flag(name.replace("_", "-"), value)]
    words = [*flags, "--", *plain] if any(map(_like_a_flag, plain)) else [*plain, *flags]
    return " ".join(map(_quoted, ["livetaps", verb, *words]))


def _like_a_flag(word: str) -> bool:
    """A lone dash is not: it stands for standard input."""
    return word.startswith("-") and word != "-"


def _flag(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, tuple):
        for each in value:
            yield from _flag(name, each)
    elif isinstance(value, bool):
        yield f"--{name}" if value else f"--no-{name}"
    elif isinstance(value, str | Path):
        yield from (f"--{name}", str(value))
    elif value is not None:
        yield from (f"--{name}", setting(value, lambda number: repr(number).removesuffix(".0")))


def _quoted(word: str) -> str:
    """Control characters are spelled out, as in $'\\x1b', so they reach the command but not the terminal."""
    if word.isprintable():
        return shlex.quote(word)
    spelled = (chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\x{b:02x}" for b in os.fsencode(word))
    return f"$'{''.join(spelled)}'"
