"""Before anything starts: can every node be a shard's home? Any of them may have to be, after a failure."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import livetaps
from livetaps.cluster.connection import on_each, ray, reason
from livetaps.cluster.plan import Plan
from livetaps.errors import Refused
from livetaps.server.access import access_for

_PATIENCE = 60.0  # seconds; a mount that has hung never answers


def survey(nodes: list[dict[str, Any]], plan: Plan) -> None:
    """Each node must find a folder made here, and leave a file in it that is then found here."""
    with TemporaryDirectory(prefix="survey-", dir=plan.state) as folder:
        visits = on_each(nodes, _visit, plan, Path(folder), livetaps.__version__)
        for node, visit in zip(nodes, visits, strict=True):
            try:
                if not ray.get(visit, timeout=_PATIENCE).exists():
                    raise _not_shared(plan.state)
            except (Refused, ray.exceptions.RayError) as error:
                raise Refused(
                    f"the node {node['NodeManagerAddress']} cannot run a shard: {reason(error)}"
                ) from None


def _visit(plan: Plan, folder: Path, version: str) -> Path:
    if livetaps.__version__ != version:
        raise Refused(f"it has livetaps {livetaps.__version__}, and this machine has {version}")
    access_for(list(plan.shard_address(ray.util.get_node_ip_address())), plan.options)
    if not folder.is_dir():
        raise _not_shared(plan.state)
    mark: Path = folder / ray.get_runtime_context().get_node_id()
    mark.touch()
    return mark


def _not_shared(state: Path) -> Refused:
    return Refused(f"its {state} is not this machine's; --state must be one folder, mounted on all nodes")
