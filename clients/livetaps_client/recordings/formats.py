"""The kinds of file, by extension. Each is named as "module:attribute", so that its library loads on use."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from livetaps.errors import Refused
from livetaps_client.recordings.recording import Hints, Recording
from livetaps_client.recordings.wfdb import header_of

_AUDIO = (".wav", ".flac", ".aiff", ".caf", ".w64")
_AUDIO_READ_ONLY = (
    ".aif .aifc .au .avr .bwf .htk .iff .ircam .mp2 .mp3 .mpc .nist .oga .ogg .opus .paf .pvf .rf64 .sds .sf "
    ".snd .sph .svx .8svx .voc .wave .wavex .wve .xi"
)
_SIGMF = (".sigmf-meta", ".sigmf-data", ".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")
_TEXT, _RAW = "delimited:DelimitedText", "raw:RawSamples"
_HEAD_BYTES = 4096
_NEVER_IN_TEXT = frozenset(range(9))

READERS = {
    **dict.fromkeys((".csv", ".txt", ".tsv"), _TEXT),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook:Workbook"),
    ".parquet": "parquet:ParquetTable",
    **dict.fromkeys((".npy", ".npz"), "arrays:NumpyArrays"),
    ".mat": "matlab:MatlabFile",
    ".hea": "wfdb:WfdbRecord",
    **dict.fromkeys((".edf", ".bdf"), "edf:EdfRecording"),
    **dict.fromkeys(_SIGMF, "sigmf:SigmfRecording"),
    **dict.fromkeys((*_AUDIO, *_AUDIO_READ_ONLY.split()), "audio:Audio"),
}
EXACT_WRITERS = {".npz": "writers:Npz", ".csv": "tables:Csv", ".parquet": "tables:Parquet"}
WRITERS = EXACT_WRITERS | {".xlsx": "tables:Xlsx"} | dict.fromkeys(_AUDIO, "writers:AudioWriter")


def handler(path: Path, formats: Mapping[str, str], verb: str) -> Any:
    if path.suffix.lower() not in formats:
        raise Refused(f"cannot {verb} {path}: its extension must be one of {', '.join(formats)}")
    return resolve_name(f"{__package__}.{formats[path.suffix.lower()]}")


def open_recording(path: Path, hints: Hints | None = None) -> Recording:
    hints = hints or Hints()
    if hints.channels and not hints.raw:
        raise Refused("--channels is for bare binary samples; give their type with --raw")
    name = _reader_for(path, hints)
    reader: type[Recording] = resolve_name(f"{__package__}.{name}")
    recording = reader(path, hints)
    if hints.raw and name != _RAW:
        recording.note(f"--raw was not applied to {path}, whose extension gives its format")
    return recording


def _reader_for(path: Path, hints: Hints) -> str:
    if str(path) == "-":
        if hints.raw:
            raise Refused("standard input is read as text; --raw needs a file")
        return "piped:StandardInput"
    if not path.is_file():
        cause = "it is not a regular file" if path.exists() else "there is no such file"
        raise Refused(f"cannot read {path}: {cause}")
    if not path.stat().st_size:
        raise Refused(f"{path} holds no samples: it is empty")
    extension = next((each for each in READERS if path.name.lower().endswith(each)), None)
    if hints.raw and extension in (None, ".sigmf-data"):
        return _RAW
    if extension in (None, ".mat") and header_of(path):  # the header has the units that a .mat lacks
        return READERS[".hea"]
    if extension:
        return READERS[extension]
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if hints.encoding != Hints.encoding or _NEVER_IN_TEXT.isdisjoint(head):
        return _TEXT
    common = ", ".join(each for each in READERS if each not in _AUDIO_READ_ONLY.split())
    raise Refused(
        f"cannot read {path}: it is not text, and its extension names no format. If it holds bare samples, "
        "give their type with --raw, such as --raw int16 --channels 2. If it is a WFDB signal file, put its "
        f".hea beside it. If it is UTF-16, give --encoding utf-16. Otherwise rename or convert it to one of "
        f"{common}, or another audio format"
    )
