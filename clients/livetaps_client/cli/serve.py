"""`livetaps serve`."""

import logging
import signal
import sys

import click

from livetaps import wire


@click.command()
@click.option(
    "--bind", metavar="EP", default=wire.DEFAULT_ENDPOINT, show_default=True, help="Where requests go."
)
@click.option("--publish", metavar="EP", help="Where subscribers connect. By default the next port.")
@click.option(
    "--feed", metavar="EP", help="Where pushes that want no reply go. By default the port after that."
)
def serve(bind: str, publish: str | None, feed: str | None) -> None:
    """Run the service until SIGINT or SIGTERM."""
    from livetaps.server import Server

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("livetaps")
    log.setLevel(logging.INFO)
    server = Server(bind, publish, feed)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop())
    signal.set_wakeup_fd(server.wakeup_fd, warn_on_full_buffer=False)
    sys.setswitchinterval(0.0005)  # how long a thread can keep the loop from the interpreter
    log.info("Serving on %s (publish %s, feed %s).", server.endpoint, server.publish, server.feed)
    server.run()
    log.info("Stopped.")
