"""How a service is set up. Each option is a flag of `serve` and a key of its TOML file."""

import re
from pathlib import Path
from typing import Any

from livetaps import wire
from livetaps.errors import Refused, shown
from livetaps.receiver import read_receiver
from livetaps.sharding.placement import SLOTS
from livetaps.spec import resolve
from livetaps.spec.files import over_file, reading_toml
from livetaps.spec.kinds import Choice, Flag, Integer, Key, Kind, Size, checked
from livetaps.spec.settings import SETTINGS, resolve_settings


class Endpoint(Kind):
    allowed = f"an endpoint, such as {wire.DEFAULT_ENDPOINT}"

    def check(self, name: str, value: Any) -> str:
        if not isinstance(value, str):
            raise self.refusal(name, value)
        return value

    def parse(self, text: str) -> Any:
        return text


class Place(Endpoint):
    allowed = "a path"

    def check(self, name: str, value: Any) -> Any:
        if not isinstance(value, str | Path) or not str(value) or "\0" in str(value):
            raise self.refusal(name, value)
        try:
            return Path(value).expanduser()
        except RuntimeError:
            raise Refused(f"{name} is {shown(value)}, but there is no such user's home") from None


class Address(Endpoint):
    allowed = "HOST:PORT, such as 127.0.0.1:9460"

    def check(self, name: str, value: Any) -> str:
        """With no host it is loopback. `*` is every interface, or any free port, as in an endpoint."""
        text = str(value) if type(value) is int else super().check(name, value)
        found = re.fullmatch(r"(?:(\*|[\w.-]*|\[[0-9a-fA-F:.]+\]):)?(\*|[0-9]{1,5})", text, re.ASCII)
        if not found or (port := int(found[2].replace("*", "0"))) > 65535:
            raise self.refusal(name, value)
        host = found[1] or "localhost"
        return f"{_HOSTS.get(host, host)}:{port}"


_HOSTS = {"localhost": "127.0.0.1", "*": "0.0.0.0"}

OPTIONS: dict[str, Key] = {
    "bind": Key(Endpoint(), wire.DEFAULT_ENDPOINT, "where requests go"),
    "publish": Key(Endpoint(), None, "where subscribers connect; by default the next port"),
    "feed": Key(Endpoint(), None, "where pushes that want no reply go; by default the port after that"),
    "state": Key(Place(), None, "the folder for the streams; by default in your data folder"),
    "keep": Key(Size(), "1GiB", "the most that all the recordings may take"),
    "sync": Key(Choice(("grouped", "always")), "grouped", "with always, a push is on disk before its reply"),
    "workers": Key(
        Integer(1, SLOTS), None, "share the streams among so many processes; by default one serves all"
    ),
    "secret_key": Key(Place(), None, "the service's .key_secret file, which turns on CURVE"),
    "allow": Key(Place(), None, "a folder of .key files that may do everything"),
    "allow_read": Key(Place(), None, "a folder of .key files that may only read and subscribe"),
    "insecure": Key(Flag(), False, "listen beyond this machine with no keys, for anyone"),
    "metrics": Key(Address(), None, "where Prometheus finds /metrics, and a supervisor /health"),
    "metrics_token": Key(Place(), None, "a file with the bearer token that /metrics then asks for"),
    "metrics_streams": Key(Integer(0, 100_000), 200, "the most streams that get metrics of their own"),
    "log": Key(Choice(("plain", "json")), "plain", "the form of the log, on standard error"),
}


def resolve_options(given: dict[str, Any]) -> dict[str, Any]:
    return checked("the service", OPTIONS, given)


def read_config(path: Path) -> tuple[dict[str, Any], list[wire.Open]]:
    """The options that the file gives, and the requests that open its streams. Paths are from its folder.

    Beside the options there may be `webhook`, which nothing but the file can give.
    """
    with reading_toml(path) as options:
        if "algorithm" in options:
            raise Refused('a spec belongs under [streams.NAME]: as its keys, or as a file, spec = "FILE"')
        streams = options.pop("streams", {})
        if not isinstance(streams, dict):
            raise Refused("write each stream as a table, [streams.NAME], that holds its spec")
        webhook = {"webhook": read_receiver(options.pop("webhook"))} if "webhook" in options else {}
        resolved = resolve_options(options)
        options = {k: path.parent / v if isinstance(v := resolved[k], Path) else v for k in options}
        return options | webhook, [_opening(name, table, path.parent) for name, table in streams.items()]


def _opening(name: str, table: Any, folder: Path) -> wire.Open:
    try:
        if not isinstance(table, dict) or not isinstance(settings := table.pop("settings", {}), dict):
            raise Refused("it must be a table of the spec's keys, with any settings in a table of their own")
        for key in table:
            if key in SETTINGS:
                raise Refused(f"{key} is a setting, not part of the spec: write it as settings.{key}")
            if key in OPTIONS or key == "webhook":
                raise Refused(f"{key} is an option of the service: put it above the first [streams.NAME]")
        resolve_settings(settings)
        file = folder / Place().check("spec", table.pop("spec")) if "spec" in table else None
        spec = resolve(over_file(file, table))
        return wire.Open(stream=wire.check_name(name), spec=spec, settings=settings, replace=True)
    except Refused as error:
        raise Refused(f"stream {shown(name)}: {error}") from None
