"""`livetaps keygen`."""

from pathlib import Path

import click

from livetaps_client.cli.options import FILE
from livetaps_client.terminal.text import labelled


@click.command()
@click.argument("folder", metavar="DIR", type=FILE)
@click.argument("name")
def keygen(folder: Path, name: str) -> None:
    """Make a CURVE key for a service or a client: DIR/NAME.key and DIR/NAME.key_secret."""
    from livetaps import certificates

    public, secret = certificates.create(folder, name)
    click.echo(
        labelled(
            [("public", f"{public} (give it to the other side)"), ("secret", f"{secret} (keep it here)")]
        )
    )
