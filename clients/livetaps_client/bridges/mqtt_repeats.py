"""Telling a message that has been counted from one that has not."""

from collections import OrderedDict

from livetaps_client.bridges.mqtt_broker import Delivery
from livetaps_client.bridges.mqtt_topics import Pattern

_REMEMBERED = 8192  # messages: more than brokers keep in flight, and fewer than the 65,535 ids


class Repeats:
    """Equal payloads are no sign of a repeat, since a steady sensor sends them, unless they hold a time."""

    def __init__(self) -> None:
        self._taken: OrderedDict[int, None] = OrderedDict()

    def is_repeat(self, delivery: Delivery, pattern: Pattern, timed: bool) -> bool:
        """Also takes note of it."""
        number = None if timed else (delivery.session, delivery.id)
        mark = hash((pattern, delivery.topic, delivery.payload, number))
        known = mark in self._taken
        self._taken[mark] = None
        self._taken.move_to_end(mark)
        if len(self._taken) > _REMEMBERED:
            self._taken.popitem(last=False)
        # A retained message without a time may be of any age, and comes with every subscription.
        return known if timed else delivery.retained or (known and delivery.again)
