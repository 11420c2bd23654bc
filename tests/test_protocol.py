"""docs/protocol.md is all that a client in another language has to go on."""

import ast
import re

from livetaps import Refused, wire
from manual import ROOT, fences


def test_the_pages_client_needs_only_pyzmq_and_msgpack():
    nodes = ast.walk(ast.parse(fences("docs/protocol.md", "python")[0].content))
    imported = {node.name for node in nodes if isinstance(node, ast.alias)}
    assert imported == {"math", "struct", "msgpack", "zmq"}


def test_the_page_names_every_op_key_code_and_limit(client):
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/protocol.md").read_text()))
    keys = {key for kind in wire.OPS.values() for key in kind.__struct_fields__}
    codes = {
        kind.code for kind in (Refused, *Refused.__subclasses__()) if kind.__module__ == Refused.__module__
    }
    assert {
        *wire.OPS,
        *wire.KINDS,
        *wire.NAMED_KINDS,
        *keys,
        *codes,
        *client.info()["limits"],
    } - named == set()
