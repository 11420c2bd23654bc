"""`livetaps bridge mqtt`."""

import os
import platform
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from livetaps import wire
from livetaps.errors import Refused, shown
from livetaps.joining.setting import Join
from livetaps.samples import Shapes
from livetaps.spec import Spec
from livetaps_client.address import Service
from livetaps_client.bridges.mqtt import Bridge, Plan, Tally
from livetaps_client.bridges.mqtt_broker import Access, Broker
from livetaps_client.bridges.mqtt_topics import UNITS, Column, Layout
from livetaps_client.bridges.patience import TIMEOUT, log
from livetaps_client.cli.bookmarks import digest
from livetaps_client.cli.bridging import live_spec, news, replace_option, until_ended
from livetaps_client.cli.logs import start_log
from livetaps_client.cli.options import FILE, checked_option, service_options, spec_options
from livetaps_client.cli.replay_stream import Place
from livetaps_client.client import Stream
from livetaps_client.recordings.pacing import Ending
from livetaps_client.terminal.specs import describe
from livetaps_client.terminal.text import labelled

_WAIT_SECONDS, _WAIT_SAMPLES = 2.0, 5  # joining waits for the longer of these, by default


@click.command()
@click.option("--broker", default="mqtt://127.0.0.1", metavar="URL", help="mqtt://HOST[:PORT], or mqtts://.")
@click.option("--topic", help="The topic whose JSON holds both x and d. --x and --d then name its fields.")
@click.option("--x", multiple=True, metavar="TOPIC[:FIELD]", help="An input. Repeat it for several.")
@click.option("--d", multiple=True, metavar="TOPIC[:FIELD]", help="The desired output. Likewise.")
@click.option(
    "--t", metavar="FIELD", help="The time: a number since 1970, or ISO 8601. By default, of arrival."
)
@click.option("--t-unit", type=click.Choice(list(UNITS)), default="s", show_default=True, help="Of a number.")
@checked_option("join", Join(), f"How separate topics are lined up: {Join().allowed}.", metavar="VALUE")
@click.option("--out", default="livetaps", show_default=True, metavar="TOPIC", help="Publish under this.")
@click.option("--user", help="The name to give the broker.")
@click.option("--password-file", type=FILE, help="Holds the password. By default LIVETAPS_MQTT_PASSWORD.")
@click.option("--ca-file", type=FILE, help="The authority to trust for TLS. By default, the system's.")
@click.option("--certificate", type=FILE, help="Your own, if the broker asks for one.")
@click.option("--private-key", type=FILE, help="Its key, unless that is in the same file.")
@click.option("--client-id", help="Names the broker's session. By default it follows from this command.")
@service_options
@click.option("--stream", metavar="NAME", help="By default mqtt. With wildcards, it comes before the device.")
@replace_option
@spec_options
def mqtt(
    broker: str,
    topic: str | None,
    x: tuple[str, ...],
    d: tuple[str, ...],
    t: str | None,
    t_unit: str,
    join: dict[str, Any] | None,
    out: str,
    user: str | None,
    password_file: Path | None,
    ca_file: Path | None,
    certificate: Path | None,
    private_key: Path | None,
    client_id: str | None,
    service: Service,
    stream: str | None,
    replace: bool,
    **flags: Any,
) -> None:
    """Filter what devices publish to an MQTT broker.

    A payload is a number, or JSON. + and # in a topic make a stream for each device. Signals on separate
    topics are lined up in time, which needs --rate. Results go to OUT/STREAM/result, and events to
    OUT/STREAM/events. It runs until Ctrl-C, through restarts of the broker and of the service.

    \b
    livetaps bridge mqtt --topic plant/+/state --x power --d temperature --t time
    livetaps bridge mqtt --x plant/+/power --d plant/+/temperature --rate 1
    """
    layout = Layout(*([Column.parse(text, topic) for text in texts] for texts in (x, d)))
    spec = _spec(flags, layout)
    plan = Plan(layout, Shapes(spec), stream, out.rstrip("/"), t, t_unit)
    _check(plan)
    settings = _settings(layout, spec, join)
    access = Access(broker, user, _password(user, password_file), ca_file, certificate, private_key)
    topics, ending = [pattern.text for pattern in layout.patterns], Ending()
    start_log("plain")

    with ExitStack() as stack:
        client = stack.enter_context(service.client(TIMEOUT))
        identity = digest([platform.node(), client.endpoint, stream, list(map(str, (*layout.x, *layout.d)))])
        connection = Broker(access, client_id or f"livetaps{identity[:15]}", topics)
        events = stack.enter_context(news(service, client))

        def open_stream(name: str) -> Stream:
            opened = Place(client, name, replace).open(spec | {"settings": settings}, None)
            log.info("the stream %s has results on %s/%s/result", name, plan.out, name)
            return opened

        def turn() -> None:
            bridge.turn()
            for event in events(bridge.streams):
                bridge.publish(event["stream"], "events", event)

        log.info("the filter at %s is %s", client.endpoint, describe(spec))
        stack.enter_context(ending.on_signals())  # before the connection says that it is ready
        stack.enter_context(connection)
        bridge = Bridge(plan, connection, open_stream, lambda: ending.signal is not None)
        if not layout.per_device:
            bridge.open(plan.stream_of(()))
        until_ended(ending, turn, lambda: _counted(bridge.tally))
    click.echo(labelled({"streams": f"{len(bridge.streams):,}", "messages": _counted(bridge.tally)}.items()))


def _spec(flags: Spec, layout: Layout) -> Spec:
    if not layout.patterns:
        raise Refused("say where the signals are: --x TOPIC --d TOPIC, or --topic TOPIC --x FIELD --d FIELD")
    members = flags["bank"] or 1
    from_topics: Spec = {
        "inputs": len(layout.x) // members or None,
        "outputs": len(layout.d) // members or None,
    }
    if flags["tones"] and not (layout.x or flags["predict"]):
        from_topics["taps"] = None
    spec = live_spec(flags, from_topics)
    shapes = Shapes(spec)
    if shapes.dtype.kind == "c":
        raise Refused("MQTT's numbers are real, so --dtype must be float64 or float32")
    if not (layout.x or shapes.predicts):
        raise Refused("give --x too, or --predict 1 to predict d from its own past")
    needed = 0 if shapes.predicts else shapes.inputs, shapes.targets
    if (len(layout.x), len(layout.d)) != needed and (layout.d or len(layout.x) != needed[0] or layout.joined):
        raise Refused(f"this filter takes {needed[0]} --x and {needed[1]} --d")
    return spec


def _check(plan: Plan) -> None:
    if plan.name is not None:
        wire.check_name(plan.name)
    for flag, text in (("--out", plan.out), ("--stream", plan.name or "mqtt")):
        if not text or not text.isprintable() or {"+", "#"} & set(text):
            raise Refused(f"{flag} goes into topics, so it must be text without + or #, not {shown(text)}")
    for pattern in plan.layout.patterns:
        if f"{pattern.text}/".startswith(f"{plan.out}/"):
            raise Refused(f"{pattern.text} is under {plan.out}, where results go; choose another --out")
    if plan.time_field and not any(map(plan.is_timed, plan.layout.patterns)):
        raise Refused("--t names a field of JSON, so name the fields of --x and --d too")


def _settings(layout: Layout, spec: Spec, join: dict[str, Any] | None) -> dict[str, Any]:
    if not layout.joined:
        if join:
            raise Refused("--join lines up separate topics, but there is only one")
        return {"join": False}
    if not spec["rate"]:
        raise Refused("separate topics are lined up in time, so give --rate: the samples a second to make")
    wait = max(_WAIT_SECONDS, _WAIT_SAMPLES / spec["rate"])
    return {"join": join or {"wait": wait}}


def _password(user: str | None, file: Path | None) -> bytes | None:
    if file and user is None:
        raise Refused("a password needs --user")
    return file.read_bytes().rstrip(b"\r\n") if file else os.environb.get(b"LIVETAPS_MQTT_PASSWORD")


def _counted(tally: Tally) -> str:
    return f"{tally.taken:,} taken, {tally.repeats:,} repeated or retained, {tally.bad:,} refused"
