"""How a bridge outlasts its service's troubles."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from livetaps.errors import Storage
from livetaps_client.link import NoAnswer

TIMEOUT = 2.0  # seconds of the service's silence before a bridge says so
GLANCE = 0.1  # seconds between looks at whether to stop

Result = TypeVar("Result")
Stopping = Callable[[], bool]

log = logging.getLogger("livetaps.bridge")


def patiently(request: Callable[[], Result], stopping: Stopping) -> Result:
    """Asks until the service is back, or has room again. It knows a repeat, so nothing counts twice."""
    troubled = False
    while True:
        try:
            result = request()
        except (NoAnswer, Storage) as trouble:
            if stopping():
                raise
            if not troubled:
                log.warning("waiting for the service: %s", trouble)
            troubled = True
            time.sleep(GLANCE)
        else:
            if troubled:
                log.info("the service is back")
            return result
