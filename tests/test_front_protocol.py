"""What a single server promises a plain client, asked of a front."""

import pytest

import plain_client
import test_publications
import test_service
from sharded import sharded

pytestmark = pytest.mark.slow
wires, peer = plain_client.wires, plain_client.peer

# Only a shard decides how often it publishes, and the bad inputs share one service below.
LEFT_OUT = ("test_state_comes_at_most", "test_bad_input")
globals().update(
    (name, test)
    for module in (test_service, test_publications)
    for name, test in vars(module).items()
    if name.startswith("test_") and not name.startswith(LEFT_OUT)
)


@pytest.fixture
def server(tmp_path):
    with sharded(tmp_path / "state") as service:
        yield service


def test_bad_input_gets_the_same_refusals(peer):
    for request, words in test_service.BAD:
        explained = words.partition("; there are")[0]  # a shard does not know the other streams
        test_service.test_bad_input_is_explained_and_changes_nothing(peer, request, explained)
        peer.do("delete")
        peer.do("open", spec=plain_client.SPEC)
