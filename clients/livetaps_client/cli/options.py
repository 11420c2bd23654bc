"""Flags that several commands share. Those of the spec are made from its table of keys."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from livetaps.errors import Refused
from livetaps.spec import ALGORITHMS, KEYS
from livetaps.spec.files import over_file
from livetaps.spec.kinds import Flag, Integer, Kind, Number
from livetaps.spec.settings import SETTINGS
from livetaps_client.address import Service

Command = Callable[..., None]


FILE = click.Path(path_type=Path, readable=False)

to_option = click.option(
    "--to", metavar="ENDPOINT", help="The service. By default LIVETAPS_ENDPOINT, or the one on this machine."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
weights_option = click.option("--weights", type=FILE, help="Take the weights from .csv, .npy, .npz or .wav.")
weights_out_option = click.option(
    "--weights-out", type=FILE, help="Write the weights to .csv, .npy, .npz, .wav or a C header, .h."
)
frozen_option = click.option(
    "--frozen/--no-frozen", default=None, help="Filter without adapting, or adapt again."
)


def service_options(command: Command) -> Command:
    """Gives the command the argument `service`."""

    @to_option
    @click.option("--secret-key", type=FILE, help="Your .key_secret file. By default LIVETAPS_SECRET_KEY.")
    @click.option("--server-key", type=FILE, help="The service's .key file. By default LIVETAPS_SERVER_KEY.")
    @wraps(command)
    def gather(
        *first: Any, to: str | None, secret_key: Path | None, server_key: Path | None, **rest: Any
    ) -> None:
        command(*first, service=Service(to, secret_key, server_key), **rest)

    return gather


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked_option(name: str, kind: Kind, help: str, **settings: Any) -> Callable[[Command], Command]:
    def read(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
        return None if text is None else kind.check(flag_of(name), kind.parse(text))

    return click.option(flag_of(name), callback=read, help=help, **settings)


def positive_option(name: str, help: str, default: str | None = None) -> Callable[[Command], Command]:
    return checked_option(name, Number(above=True), help, metavar="N", default=default)


def count_option(name: str, most: int, help: str) -> Callable[[Command], Command]:
    return checked_option(name, Integer(1, most), help, metavar="N")


def key_option(name: str) -> Callable[[Command], Command]:
    """The flag for one key of the spec, or one setting. Its value is None unless the user gives it."""
    key, flag = (KEYS | SETTINGS)[name], flag_of(name)
    takers = [algorithm for algorithm in ALGORITHMS if name in ALGORITHMS[algorithm].keys]
    meaning = key.meaning[0].upper() + key.meaning[1:]
    only = f"  [{', '.join(takers)}]" if 0 < len(takers) < len(ALGORITHMS) else ""
    if isinstance(key.kind, Flag):
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=f"{meaning}.{only}")
    return checked_option(name, key.kind, f"{meaning}: {key.kind.allowed}.{only}", metavar="VALUE")


def _delay_option() -> Callable[[Command], Command]:
    """Beside what the spec takes, a recording allows `auto`."""
    key = KEYS["delay"]

    def read(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
        try:
            return text if text in (None, "auto") else key.kind.check("--delay", key.kind.parse(str(text)))
        except Refused as refusal:
            raise Refused(f"{refusal}; or give --delay auto") from None

    help = f"{key.meaning.capitalize()}: {key.kind.allowed}, or auto to find it in the recording."
    return click.option("--delay", callback=read, help=help, metavar="VALUE")


def settings_options(command: Command) -> Command:
    for name in reversed(SETTINGS):
        command = key_option(name)(command)
    return command


def spec_options(command: Command) -> Command:
    """Gives the command an argument for each key: its flag's value, or else the spec file's, or else None."""

    @wraps(command)
    def gather(*first: Any, spec: Path | None, **options: Any) -> None:
        flags = {name: options[name] for name in ("algorithm", *KEYS)}
        command(*first, **options | over_file(spec, flags))

    for name in reversed(KEYS):
        (_delay_option() if name == "delay" else key_option(name))(gather)
    choices = "; ".join(f"{name}, {algorithm.summary}" for name, algorithm in ALGORITHMS.items())
    click.option("--algorithm", metavar="NAME", help=f"One of: {choices}.")(gather)
    return click.option("--spec", type=FILE, help="A spec file, as `tune` writes. Flags override it.")(gather)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
