"""`livetaps export`: a stream's recording, to a file that `replay` reads."""

import math
from pathlib import Path

import click

from livetaps.errors import Refused, shown
from livetaps.samples import Shapes
from livetaps.spec import Spec
from livetaps_client.cli.options import FILE, Service, index_option, json_option, service_options
from livetaps_client.cli.reporting import note, print_json, progress_bar
from livetaps_client.history import require_same_shape
from livetaps_client.recordings import Contents, Output, check_destination
from livetaps_client.recordings.formats import EXACT_WRITERS, handler
from livetaps_client.terminal.text import describe, labelled

PIECE_VALUES = 1 << 18  # of the widest signal, in memory at once


@click.command()
@click.argument("stream")
@click.option("--out", type=FILE, required=True, help="The file to write: .npz, .csv or .parquet.")
@index_option("start", "The first sample. By default, the oldest that is kept.")
@index_option("stop", "The sample to stop before. By default, the stream's count.")
@service_options
@json_option
def export(
    stream: str, out: Path, start: int | None, stop: int | None, service: Service, as_json: bool
) -> None:
    """Write a stream's past x, d, y and e to a file that `replay` reads."""
    span, spec = write_recording(service, stream, out, start, stop)
    if as_json:
        print_json({"stream": stream, "at": span.start, "samples": len(span), "spec": spec})
    else:
        samples = f"{len(span):,}, from {span.start:,} up to {span.stop:,}"
        facts = {"stream": stream, "filter": describe(spec), "samples": samples, "wrote": str(out)}
        click.echo(labelled(facts.items()))


def write_recording(
    service: Service, stream: str, out: Path, start: int | None, stop: int | None
) -> tuple[range, Spec]:
    """Returns the samples that were written, and the stream's spec at the first of them."""
    handler(out, EXACT_WRITERS, "export to")
    check_destination(out)
    with service.client() as client:
        remote = client.stream(stream)
        span = remote.span(start, stop)
        if not span:
            raise Refused(f"there is nothing to export: {shown(stream)} has no samples in that range")
        if start is None and span.start:
            note(f"the recording starts at sample {span.start:,}; those before it are not kept")
        spec = remote.history(span.start, span.start + 1).spec
        widths = {signal: math.prod(row) for signal, row in Shapes(spec).rows().items()}
        columns = {signal: [str(n + 1) for n in range(width)] for signal, width in widths.items()}
        step = max(1, PIECE_VALUES // max(widths.values()))
        contents = Contents(columns, spec["rate"], spec["dtype"])
        with Output(out, contents) as output, progress_bar(out.name) as advance:
            for at in span[::step]:
                piece = remote.history(at, min(at + step, span.stop))
                require_same_shape(spec, piece.spec, at)
                output.append(*(getattr(piece, signal) for signal in columns))
                advance(output.results.count / len(span))
            output.write()
    return span, spec
