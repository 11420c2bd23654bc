"""The kinds of file, by extension. Each is named as "module:attribute", so that its library loads on use."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from livetaps.errors import Refused
from livetaps_client.recordings.recording import Hints, Recording

_AUDIO = (".wav", ".flac", ".aiff", ".caf", ".w64")

READERS = {
    **dict.fromkeys((".csv", ".txt", ".dat", ".tsv"), "delimited:DelimitedText"),
    ".npz": "arrays:NpzArrays",
    ".parquet": "parquet:ParquetTable",
    **dict.fromkeys(_AUDIO, "audio:Audio"),
}
EXACT_WRITERS = {".npz": "writers:Npz", ".csv": "tables:Csv", ".parquet": "tables:Parquet"}
WRITERS = EXACT_WRITERS | dict.fromkeys(_AUDIO, "writers:AudioWriter")


def handler(path: Path, formats: Mapping[str, str], verb: str) -> Any:
    if path.suffix.lower() not in formats:
        raise Refused(f"cannot {verb} {path}: its extension must be one of {', '.join(formats)}")
    return resolve_name(f"{__package__}.{formats[path.suffix.lower()]}")


def open_recording(path: Path, hints: Hints | None = None) -> Recording:
    if not path.is_file():
        cause = "it is not a regular file" if path.exists() else "there is no such file"
        raise Refused(f"cannot read {path}: {cause}")
    reader: type[Recording] = handler(path, READERS, "read")
    return reader(path, hints or Hints())
