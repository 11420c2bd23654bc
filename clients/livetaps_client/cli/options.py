"""Flags that several commands share. Those of the spec are made from its table of keys."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from livetaps.spec import ALGORITHMS, KEYS
from livetaps.spec.kinds import Flag, Key, Number

Command = Callable[..., None]

FILE = click.Path(path_type=Path, readable=False)

to_option = click.option(
    "--to", metavar="ENDPOINT", help="The service. By default LIVETAPS_ENDPOINT, or the one on this machine."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
frozen_option = click.option(
    "--frozen/--no-frozen", default=None, help="Filter without adapting, or adapt again."
)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked_option(name: str, key: Key, help: str, **settings: Any) -> Callable[[Command], Command]:
    def read(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
        return None if text is None else key.kind.check(flag_of(name), key.kind.parse(text))

    return click.option(flag_of(name), callback=read, help=help, **settings)


def positive_option(name: str, help: str, default: str | None = None) -> Callable[[Command], Command]:
    return checked_option(name, Key(Number(above=True), None, help), help, metavar="N", default=default)


def key_option(name: str) -> Callable[[Command], Command]:
    """The flag for one key of the spec. Its value is None unless the user gives it."""
    key, flag = KEYS[name], flag_of(name)
    takers = [algorithm for algorithm in ALGORITHMS if name in ALGORITHMS[algorithm].keys]
    meaning = key.meaning[0].upper() + key.meaning[1:]
    only = f"  [{', '.join(takers)}]" if len(takers) < len(ALGORITHMS) else ""
    if isinstance(key.kind, Flag):
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=f"{meaning}.{only}")
    return checked_option(name, key, f"{meaning}: {key.kind.allowed}.{only}", metavar="VALUE")


def spec_options(command: Command) -> Command:
    for name in reversed(KEYS):
        command = key_option(name)(command)
    choices = "; ".join(f"{name}, {algorithm.summary}" for name, algorithm in ALGORITHMS.items())
    return click.option("--algorithm", metavar="NAME", help=f"One of: {choices}.")(command)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
