"""MATLAB files: version 7.3 a block at a time through h5py, and earlier ones whole through SciPy."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import matlab

from livetaps.extras import require
from livetaps_client.recordings.channels import damage_named
from livetaps_client.recordings.recording import Hints, Samples
from livetaps_client.recordings.variables import Variable, Variables, is_matrix

_KIND = "a MATLAB file"
_NUMERIC = {"double", "single", "logical", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}


class _Loaded(Variable):
    def __init__(self, name: str, values: Samples) -> None:
        super().__init__(name, values.shape, values.dtype.kind == "c")
        self._values = values.reshape(self.shape)

    def blocks(self, channels: Sequence[int], step: int) -> Generator[list[Samples], None, None]:
        values = self._values.T if self.in_rows else self._values
        for at in range(0, self.length, step):
            yield [values[at : at + step, channel] for channel in channels]


class _Dataset(Variable):
    """HDF5 has MATLAB's axes in reverse, and its complex numbers as pairs of fields."""

    def __init__(self, name: str, path: Path, dataset: Any) -> None:
        super().__init__(name, dataset.shape[::-1], dataset.dtype.names is not None)
        self._path, self._key = path, dataset.name

    def blocks(self, channels: Sequence[int], step: int) -> Generator[list[Samples], None, None]:
        with damage_named(self._path, _KIND), require("h5py", "matlab").File(self._path) as file:
            dataset = file[self._key]
            axes = [axis for axis, size in enumerate(dataset.shape) if size > 1][::-1] or [0]
            index = [slice(None)] * dataset.ndim
            for at in range(0, self.length, step):
                index[axes[self.in_rows]] = slice(at, at + step)
                values = dataset[tuple(index)]
                if self.is_complex:
                    values = np.stack([values["real"], values["imag"]], -1, dtype=float).view(complex)
                values = values.reshape(-1, self.width).T if self.in_rows else values.reshape(self.width, -1)
                yield [values[channel] for channel in channels]


class MatlabFile(Variables):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        with path.open("rb") as file, damage_named(path, _KIND), warnings.catch_warnings(action="ignore"):
            if matlab.matfile_version(file)[0] == 2:
                with require("h5py", "matlab").File(path) as root:
                    found = list(self._datasets("", root))
            else:
                found = list(_arrays("", matlab.loadmat(file, simplify_cells=True)))
        self._adopt([v for v in found if isinstance(v, Variable)], [v for v in found if isinstance(v, str)])

    def _datasets(self, prefix: str, group: Any) -> Iterator[Variable | str]:
        """The variables that can be read, and the names of those that cannot."""
        for key, item in group.items():
            kind = np.bytes_(item.attrs.get("MATLAB_class", b"double")).decode()
            if key.startswith("#") or kind == "char" or "MATLAB_empty" in item.attrs:
                continue
            if kind == "struct" and hasattr(item, "items"):
                yield from self._datasets(f"{prefix}{key}.", item)
            elif kind in _NUMERIC and _is_numeric(item):
                yield _Dataset(prefix + key, self.path, item)
            else:
                yield prefix + key


def _is_numeric(item: Any) -> bool:
    if not getattr(item, "shape", None):
        return False
    return is_matrix(item.shape) and (item.dtype.kind in "biuf" or item.dtype.names == ("real", "imag"))


def _arrays(name: str, value: Any) -> Iterator[Variable | str]:
    """As `_datasets`. The elements of a cell or struct array are fields named 1, 2 and so on."""
    if isinstance(value, matlab.MatlabOpaque):
        yield "a table, timeseries or other object"
    elif isinstance(value, dict):
        for key, each in value.items():
            if not key.startswith("__"):
                yield from _arrays(f"{name}.{key}" if name else key, each)
    elif isinstance(value, list) or (type(value) is np.ndarray and value.dtype == object):
        yield from _arrays(name, {str(number): each for number, each in enumerate(value, 1)})
    elif (values := np.asarray(value)).dtype.kind in "biufc" and is_matrix(values.shape):
        yield _Loaded(name, values)
    elif values.dtype.kind not in "US":
        yield name
