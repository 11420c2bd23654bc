"""ZeroMQ certificate files: NAME.key holds a public key, and NAME.key_secret the pair."""

import os
import struct
import tempfile
from pathlib import Path

import zmq
from zmq.auth import create_certificates, load_certificate
from zmq.utils import z85

from livetaps.errors import Refused, shown


def create(folder: Path, name: str) -> tuple[Path, Path]:
    if not name or name.startswith(".") or Path(name).name != name or not name.isprintable():
        raise Refused(f"a key's name must be a plain file name, such as sensor-1, not {shown(name)}")
    public, secret = folder / f"{name}.key", folder / f"{name}.key_secret"
    if public.exists() or secret.exists():
        raise Refused(f"{folder} has a key named {name} already, and a key is never overwritten")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as private:  # nobody else can read the secret at any moment
        drafts = [Path(path) for path in create_certificates(private, name)]
        drafts[1].chmod(0o600)
        for draft, path in zip(drafts, (public, secret), strict=True):
            draft.rename(path)
    return public, secret


def read_public(path: str | os.PathLike[str]) -> bytes:
    return _read(path)[0]


def read_pair(path: str | os.PathLike[str]) -> tuple[bytes, bytes]:
    """The public key and the secret one."""
    public, secret = _read(path)
    if secret is None:
        raise Refused(f"{path} holds no secret key; give the file that ends in .key_secret")
    if zmq.curve_public(secret) != public:
        raise Refused(f"the two keys in {path} are not a pair")
    return public, secret


def _read(path: str | os.PathLike[str]) -> tuple[bytes, bytes | None]:
    try:
        public, secret = load_certificate(os.fspath(path))
        if all(len(key) == 40 and z85.decode(key) for key in (public, secret or public)):
            return public, secret
    except OSError as error:
        raise Refused(f"cannot read the key {path}: {error.strerror or 'there is no such file'}") from None
    except (ValueError, KeyError, IndexError, struct.error):
        pass
    raise Refused(f"{path} is not a ZeroMQ certificate; `livetaps keygen` makes one")
