"""A stream's settings. They are outside its spec, and change freely."""

from collections.abc import Mapping
from typing import Any

from livetaps.alerts import Alerts
from livetaps.joining.setting import Join
from livetaps.spec.kinds import Flag, Key, Number, Size, checked

Settings = dict[str, Any]

SETTINGS: dict[str, Key] = {
    "record": Key(Flag(), True, "keep past samples for history, clone and export"),
    "keep": Key(Size(), None, "the most of the disk that its recording may take"),
    "alerts": Key(Alerts(), None, "thresholds that raise an alert event"),
    "silence": Key(Number(above=True), None, "seconds without a sample before the stream is called silent"),
    "join": Key(Join(), None, "line up x and d by their times, when they come from different devices"),
}


def resolve_settings(changes: Mapping[str, Any] | None, before: Settings | None = None) -> Settings:
    return checked("settings", SETTINGS, {**(before or {}), **(changes or {})})
