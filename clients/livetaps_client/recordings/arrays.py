"""Results as NumPy arrays."""

from pathlib import Path
from zipfile import ZipFile

from numpy.lib.format import write_array_header_1_0

from livetaps_client.recordings.results import Results, Writer


class Npz(Writer):
    def write(self, draft: Path, results: Results) -> list[str]:
        shape = (results.count, results.outputs) if results.outputs > 1 else (results.count,)
        with ZipFile(draft, "w") as archive:  # numpy.savez would need each array whole in memory
            for signal in ("y", "e"):
                with archive.open(f"{signal}.npy", "w", force_zip64=True) as member:
                    write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
                    for block in results.blocks(signal):
                        member.write(block.astype("<f8", copy=False).tobytes())
        return []
