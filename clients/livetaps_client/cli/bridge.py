"""`livetaps bridge`: the live sources and sinks."""

import click


@click.group(commands=[])
def bridge() -> None:
    """Connect a live source to a filter, and send the results back."""
