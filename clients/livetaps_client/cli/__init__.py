"""The `livetaps` command. Each subcommand is listed below, and imports heavy libraries only on use."""

import io
import signal
import sys
from typing import Any

import click

import livetaps
from livetaps.errors import Refused
from livetaps_client.cli.analyze import analyze
from livetaps_client.cli.backup import backup
from livetaps_client.cli.bridge import bridge
from livetaps_client.cli.cluster import cluster
from livetaps_client.cli.dashboard import dashboard
from livetaps_client.cli.demo import demo
from livetaps_client.cli.export import export
from livetaps_client.cli.inspect import inspect
from livetaps_client.cli.keygen import keygen
from livetaps_client.cli.replay import replay
from livetaps_client.cli.serve import serve
from livetaps_client.cli.streams import change, clone, delete, get, list_streams, repair
from livetaps_client.cli.tune import tune
from livetaps_client.cli.watch import watch
from livetaps_client.terminal.text import printable

COMMANDS = [
    demo,
    inspect,
    replay,
    analyze,
    tune,
    serve,
    cluster,
    bridge,
    watch,
    dashboard,
    list_streams,
    get,
    change,
    delete,
    export,
    clone,
    repair,
    backup,
    keygen,
]


class _Livetaps(click.Group):
    """Turns what a user can put right into one plain message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except click.UsageError as error:
            raise click.UsageError(printable(error.format_message())) from None
        except (Refused, OSError) as error:
            cause = str(error)
            if isinstance(error, OSError) and error.filename:
                cause = f"{error.filename}: {error.strerror}"
            raise click.ClickException(printable(cause)) from None


@click.group(
    cls=_Livetaps,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(livetaps.__version__, prog_name="livetaps")
def main() -> None:
    """Adaptive filters that learn as the samples arrive. Start with `livetaps demo`."""
    # Unwinding restores the terminal and removes unfinished files, which dying on the spot would not.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be in a script that the locale lacks
