"""Following one stream closely, in a thread that ends soon after the last page stops asking about it."""

import threading
import time
from contextlib import suppress
from typing import Any

from livetaps.errors import Conflict, Forbidden, Refused, UnknownStream
from livetaps.samples import Shapes
from livetaps_client.address import Service
from livetaps_client.client import Client, Stream
from livetaps_client.dashboard.portrait import Portrait
from livetaps_client.history import History
from livetaps_client.link import NoAnswer
from livetaps_client.monitor import Monitor
from livetaps_client.session import Reply

UNWATCHED_SECONDS = 5.0
# Not `weights` and `stats`: they come twenty times a second, and the page draws two or three.
_KINDS = ("envelope", "window", "events")
_LOOK_UP_SECONDS, _SURVEY_SECONDS, _RETRY_SECONDS = 0.4, 2.0, 0.3
_FIRST_VALUES = 1 << 18  # of each signal, read from the recording


class Focus:
    def __init__(self, service: Service, name: str) -> None:
        self._service, self._name = service, name
        self._portrait: Portrait | None = None  # kept while the service is away
        self._absent = "Loading…"  # why there is none
        self._until = time.monotonic() + UNWATCHED_SECONDS
        self._look_up_at = 0.0
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="livetaps focus", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def picture(self, member: int, output: int) -> dict[str, Any]:
        with self._lock:
            self._until = time.monotonic() + UNWATCHED_SECONDS
            if self._portrait is None:
                return {"absent": self._absent}
            return {"stream": self._portrait.picture(member, output)}

    def look_again(self) -> None:
        """After a change, which should show at once."""
        self._look_up_at = 0.0

    def close(self) -> None:
        self._until = 0.0
        self._thread.join(1)

    def _run(self) -> None:
        while time.monotonic() < self._until:
            try:
                with self._service.client() as client:
                    stream = client.stream(self._name)
                    with self._service.monitor([self._name], kinds=_KINDS, timeout=2) as monitor:
                        self._follow(client, stream, monitor)
            except UnknownStream:
                self._portrait = None
                self._absent = "There is no such stream. It will appear here if it is opened."
            except (NoAnswer, Conflict):  # the service is away, or the name is now another stream's
                pass
            except Refused as refusal:
                self._portrait, self._absent = None, str(refusal)
            time.sleep(_RETRY_SECONDS)
        self._portrait = None

    def _follow(self, client: Client, stream: Stream, monitor: Monitor) -> None:
        """Until nobody looks, or the filter is replaced, or the service publishes elsewhere."""
        publish, state = client.info()["publish"], stream.get()
        recent, history = stream.recent(), _last_samples(stream, state)
        portrait = Portrait(state, recent, history, _is_read_only(stream))
        if history:
            with suppress(Refused, NoAnswer):  # from where the learning curve starts, if that is kept
                start = max(state["first"], min([history.at, *recent["count"]]))
                portrait.past_weights = stream.past_weights(start)
        self._portrait, self._look_up_at, survey_at = portrait, 0.0, 0.0
        while (now := time.monotonic()) < self._until:
            if now >= self._look_up_at:
                self._look_up_at = now + _LOOK_UP_SECONDS
                if now >= survey_at:
                    if client.info()["publish"] != publish:
                        return
                    if portrait.spec["bank"] and (members := stream.member_stats):
                        portrait.reductions = members["reduction_db"].astype(float)
                    survey_at = now + _SURVEY_SECONDS + 10 * (time.monotonic() - now)
                if not self._look_up(stream, portrait):
                    return
            if message := monitor.receive(min(_LOOK_UP_SECONDS, self._look_up_at - time.monotonic())):
                with self._lock:
                    portrait.take(message)

    def _look_up(self, stream: Stream, portrait: Portrait) -> bool:
        """Whether the portrait is still of this filter."""
        began, state, known = time.monotonic(), stream.get(), portrait.spec
        self._look_up_at += 4 * (time.monotonic() - began)  # a huge filter is asked for seldom
        if state["spec"] | {"mu": None} != known | {"mu": None} or state["count"] < portrait.stats["count"]:
            return False
        with self._lock:
            portrait.update(state)
        return True


def _last_samples(stream: Stream, state: Reply) -> History | None:
    """None if they are not kept."""
    shapes = Shapes(state["spec"])
    samples = max(1, _FIRST_VALUES // max(shapes.inputs, shapes.outputs))
    with suppress(Refused, NoAnswer):
        return stream.history(max(state["first"], state["count"] - samples), state["count"])
    return None


def _is_read_only(stream: Stream) -> bool:
    """`flush` needs a key that may write, and changes nothing."""
    try:
        stream.flush()
    except Refused as refusal:
        return isinstance(refusal, Forbidden)
    return False
