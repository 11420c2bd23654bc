"""`livetaps bridge gnuradio`."""

from contextlib import ExitStack
from typing import Any

import click
import zmq

from livetaps.errors import Refused
from livetaps.samples import Shapes
from livetaps.spec import Spec
from livetaps_client.address import Service
from livetaps_client.bridges.gnuradio import Bridge, Tally
from livetaps_client.bridges.gnuradio_frames import TYPES, Format
from livetaps_client.bridges.gnuradio_sockets import Inlet, Outlet
from livetaps_client.bridges.patience import TIMEOUT, log, patiently
from livetaps_client.cli.bridging import live_spec, news, replace_option, until_ended
from livetaps_client.cli.logs import start_log
from livetaps_client.cli.options import service_options, spec_options
from livetaps_client.cli.replay_stream import Place
from livetaps_client.recordings.pacing import Ending
from livetaps_client.terminal.specs import describe
from livetaps_client.terminal.text import decibels, labelled, number

_SOCKETS = click.Choice(["pub", "push"], case_sensitive=False)


@click.command()
@click.option("--from", "source", required=True, metavar="ENDPOINT", help="The sink block's Address.")
@click.option("--socket", type=_SOCKETS, default="pub", show_default=True, help="The kind of sink block.")
@click.option("--type", "kind", type=click.Choice(list(TYPES)), required=True, help="Its IO Type.")
@click.option(
    "--vlen", type=click.IntRange(1), help="Its Vector Length. By default 2, or what the spec needs."
)
@click.option("--tags", is_flag=True, help="Both blocks have Pass Tags on, which also shows gaps.")
@click.option("--key", help="Take only messages with this Filter Key.")
@click.option("--no-d", is_flag=True, help="The items hold x alone.")
@click.option("--out", metavar="ENDPOINT", help="Bind here, for a source block to get the results.")
@click.option(
    "--out-socket", type=_SOCKETS, help="pub for a SUB Source, push for a PULL. By default --socket."
)
@click.option("--out-key", help="The source block's Filter Key.")
@click.option(
    "--send", type=click.Choice(["e", "y", "y,e"]), help="The results. By default e, or y with --no-d."
)
@service_options
@click.option("--stream", "name", default="gnuradio", show_default=True, metavar="NAME", help="The stream.")
@replace_option
@spec_options
def gnuradio(
    source: str,
    socket: str,
    kind: str,
    vlen: int | None,
    tags: bool,
    key: str | None,
    no_d: bool,
    out: str | None,
    out_socket: str | None,
    out_key: str | None,
    send: str | None,
    service: Service,
    name: str,
    replace: bool,
    **flags: Any,
) -> None:
    """Filter a flowgraph's samples, through its ZeroMQ blocks.

    In the flowgraph, join x and d with Streams to Vector and end in a ZMQ PUB Sink of Vector Length 2. A ZMQ
    SUB Source that connects to --out gets e. It runs until Ctrl-C, through restarts of the flowgraph and of
    the service.

    \b
    livetaps bridge gnuradio --from tcp://127.0.0.1:5555 --type complex --tags --out tcp://127.0.0.1:5556
    """
    if not out and (out_socket or out_key or send):
        raise Refused("--out-socket, --out-key and --send are about the results, so give --out too")
    out_socket, send = out_socket or socket, send or ("y" if no_d else "e")
    if (key and socket == "push") or (out_key and out_socket == "push"):
        raise Refused("only PUB and SUB blocks have a key, so leave it out with push")
    spec, vlen = _spec(flags, kind, vlen, no_d)
    format, results, ending = Format(kind, vlen, tags), send.split(","), Ending()
    start_log("plain")

    def stopping() -> bool:
        return ending.signal is not None

    with ExitStack() as stack:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        stack.callback(context.destroy)
        outlet = Outlet(context, out, out_socket == "push", out_key) if out else None
        inlet = Inlet(context, source, socket == "push", key or None)
        client = stack.enter_context(service.client(TIMEOUT))
        events = stack.enter_context(news(service, client))
        stream = Place(client, name, replace).open(spec, None)
        bridge = Bridge(stream, format, inlet, outlet, results, stopping)
        stack.enter_context(ending.on_signals())  # before it says that it is ready
        log.info("the stream %s at %s is %s", name, client.endpoint, describe(spec))
        if outlet:
            block = "PULL" if out_socket == "push" else "SUB"
            sent = Format(kind, len(results) * Shapes(spec).outputs, tags)
            log.info("sending %s to a ZMQ %s Source at %s (%s)", send, block, outlet.endpoint, sent)
        log.info("waiting for a ZMQ %s Sink at %s (%s)", socket.upper(), source, format)

        def turn() -> None:
            bridge.turn()
            events([name])

        until_ended(ending, turn, lambda: _counted(bridge.tally))
        patiently(stream.flush, stopping)
        stats = stream.stats
        facts = {"mse": number(stats["mse"]), "reduction": decibels(stats["reduction_db"])}
        click.echo(labelled(({"stream": name, "taken": _counted(bridge.tally)} | facts).items()))


def _spec(flags: Spec, kind: str, vlen: int | None, no_d: bool) -> tuple[Spec, int]:
    """The filter, and the length of its items. What a longer vector holds beyond d is x."""
    from_items: Spec = {"dtype": "complex128" if kind == "complex" else "float64"}
    if flags["tones"] and vlen == 1 and not flags["predict"]:
        from_items["taps"] = None
    spec = live_spec(flags, from_items)
    shapes = Shapes(spec)
    if (shapes.dtype.kind == "c") != (kind == "complex"):
        raise Refused(f"--dtype {spec['dtype']} does not suit --type {kind}; leave --dtype out")
    if no_d:
        shapes.require(has_x=True, has_d=False)
    if vlen and flags["inputs"] is None:
        x_columns = vlen - (0 if no_d or shapes.predicts else shapes.targets)
        spec = live_spec(flags, from_items | {"inputs": max(1, x_columns // (spec["bank"] or 1))})
        shapes = Shapes(spec)
    x_columns, d_columns = 0 if shapes.predicts else shapes.inputs, 0 if no_d else shapes.targets
    if vlen not in (None, x_columns + d_columns):
        raise Refused(
            f"this filter takes items of {x_columns} x and {d_columns} d, so --vlen must be "
            f"{x_columns + d_columns}; for one signal alone, give --predict 1 or --no-d"
        )
    return spec, x_columns + d_columns


def _counted(tally: Tally) -> str:
    gaps = f", {tally.missing:,} of them missing in {tally.gaps:,} gap(s)" if tally.gaps else ""
    restarts = f", over {tally.restarts + 1:,} runs of the flowgraph" if tally.restarts else ""
    return f"{tally.samples:,} samples{gaps}{restarts}"
