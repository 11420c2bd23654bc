"""Spec files: the keys of a spec, flat, in TOML."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from livetaps.errors import Refused, shown, unknown
from livetaps.files import replacing
from livetaps.spec import ALGORITHMS, KEYS, Spec
from livetaps.spec.kinds import Choice

FilePath = str | os.PathLike[str]


@contextmanager
def reading_toml(path: FilePath) -> Iterator[dict[str, Any]]:
    """Gives the file's table. A refusal inside the block gains the file's name."""
    try:
        yield tomllib.loads(Path(path).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise Refused(f"{path}: a TOML file must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"{path}: not valid TOML: {error}") from None
    except Refused as error:
        raise Refused(f"{path}: {error}") from None


def read_spec(path: FilePath) -> Spec:
    """The keys that a spec file gives, each one checked, as in `Filter(**read_spec("room.toml"))`."""
    kinds = {"algorithm": Choice(tuple(ALGORITHMS))} | {name: key.kind for name, key in KEYS.items()}
    with reading_toml(path) as table:
        if not table:
            raise Refused('it holds no keys; a spec file has lines such as algorithm = "nlms"')
        for name, value in table.items():
            if name not in kinds and isinstance(value, dict):
                raise Refused(f"a spec file's keys are flat, so take them out of the table {shown(name)}")
            if name not in kinds:
                raise unknown("key", name, kinds)
        return {name: kinds[name].check(name, value) for name, value in table.items()}


def over_file(path: FilePath | None, keys: Mapping[str, Any]) -> Spec:
    """The keys of the file, if there is one, with those of `keys` that are not None in their place."""
    if path is None:
        return dict(keys)
    if not isinstance(path, str | os.PathLike):
        raise Refused(f"spec must be the path of a spec file, not {shown(path)}; give keys one by one")
    return read_spec(path) | {name: value for name, value in keys.items() if value is not None}


def spec_text(keys: Mapping[str, Any]) -> str:
    """TOML has no null, so a key that is None is left out, which means the same."""
    return tomli_w.dumps({name: value for name, value in keys.items() if value is not None})


def write_spec(path: FilePath, keys: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(spec_text(keys), "utf-8")
