"""The `livetaps` command. A subcommand's module is imported only when it runs."""

import atexit
import gc
import io
import signal
import sys
from pkgutil import resolve_name
from typing import Any

import click

import livetaps
from livetaps.errors import Refused
from livetaps_client.terminal.text import printable

# Each has its place, as "module:attribute", and its line in the help.
COMMANDS = {
    "demo": ("demo:demo", "See a filter learn a plant, and follow it when it changes."),
    "inspect": ("inspect:inspect", "Show what a recording holds, and how to replay it."),
    "replay": ("replay:replay", "Run a recording through a filter that learns d from x."),
    "analyze": ("analyze:analyze", "Say what a filter can learn from a recording, and how."),
    "tune": ("tune:tune", "Search for the filter that learns a recording best."),
    "serve": ("serve:serve", "Run the service."),
    "cluster": ("cluster:cluster", "Run the service on a Ray cluster."),
    "bridge": ("bridge:bridge", "Connect a sound card, GNU Radio or MQTT to a filter."),
    "watch": ("watch:watch", "Show the streams live, in the terminal."),
    "dashboard": ("dashboard:dashboard", "Show and steer the streams live, in a web page."),
    "list": ("streams:list_streams", "List a service's streams."),
    "get": ("streams:get", "Show a stream's spec, statistics and weights."),
    "set": ("streams:change", "Change, freeze or reset a running stream."),
    "delete": ("streams:delete", "Delete a stream, and all that it has learned."),
    "export": ("export:export", "Write a stream's past to a file that `replay` reads."),
    "clone": ("streams:clone", "Make a new stream from another, as it is or as it was."),
    "repair": ("streams:repair", "Take a damaged stream back to its last good sample."),
    "backup": ("backup:backup", "Copy a service's state to a new folder, while it runs."),
    "keygen": ("keygen:keygen", "Make a CURVE key for a service or a client."),
}


class _Livetaps(click.Group):
    """It holds stand-ins, which are enough for the help and for guessing at a misspelt name."""

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        """As a whole program. Its last collections would walk all of numba, only to free what exit frees."""
        atexit.register(gc.freeze)
        return super().__call__(*arguments, **settings)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load_command(name), rest

    def invoke(self, ctx: click.Context) -> Any:
        """Turns what a user can put right into one plain message."""
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.NoArgsIsHelpError):
            raise  # click ends quietly, or shows the help
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except click.UsageError as error:
            raise click.UsageError(printable(error.format_message())) from None
        except (Refused, OSError) as error:
            cause = str(error)
            if isinstance(error, OSError) and error.filename:
                cause = f"{error.filename}: {error.strerror}"
            raise click.ClickException(printable(cause)) from None


def load_command(name: str) -> click.Command:
    command: click.Command = resolve_name(f"{__name__}.{COMMANDS[name][0]}")
    return command


@click.group(
    cls=_Livetaps,
    commands=[click.Command(name, short_help=summary) for name, (_, summary) in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(livetaps.__version__, prog_name="livetaps")
def main() -> None:
    """Adaptive filters that learn as the samples arrive. Start with `livetaps demo`."""
    # Unwinding restores the terminal and removes unfinished files, which dying on the spot would not.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be in a script that the locale lacks
