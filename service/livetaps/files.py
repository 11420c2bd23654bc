"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to. Its file takes the place of `path`, on disk, if the block ends well."""
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(4)}{target.suffix}")
    try:
        try:
            draft.touch(exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        if target.exists():
            draft.chmod(target.stat().st_mode)
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
