"""Libraries that only some users need, and how to get them."""

import shlex
import sys
from importlib import import_module
from typing import Any

from livetaps.errors import Refused


class MissingExtra(Refused, ImportError):
    """An ImportError too, so that it reads as one where a whole module needs the extra."""


def require(module: str, extra: str) -> Any:
    """The module, or a refusal with the command that installs it beside this copy of livetaps."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        command = shlex.join([sys.executable, "-m", "pip", "install", f"livetaps[{extra}]"])
        raise MissingExtra(f"this needs the {extra} extra; install it with: {command}") from None
