import asyncio
import threading
from functools import wraps

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conftest import running
from livetaps import Filter, Refused
from livetaps.errors import UnknownStream
from livetaps_client import AsyncClient, AsyncMonitor, AsyncStream, Client, NoAnswer, Stream

SPEC = {"algorithm": "nlms", "taps": 4}
X, D = np.random.default_rng(0).standard_normal((2, 200_000))


def in_loop(test):
    @wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 60))

    return run


@pytest.fixture
def nowhere(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('s')}/s"


@pytest.mark.parametrize(("twin", "blocking"), [(AsyncClient, Client), (AsyncStream, Stream)])
def test_the_twins_have_the_same_verbs(twin, blocking):
    assert {name for name in dir(twin) if name[0] != "_"} == {
        name for name in dir(blocking) if name[0] != "_"
    }


@in_loop
async def test_verbs_give_filters_results(endpoint, tmp_path):
    async with AsyncClient(endpoint) as client:
        room, twin = await client.open("room", **SPEC), Filter(**SPEC)
        for part in (0, slice(1, 65), slice(0), slice(65, None)):
            await room.send(X[7], D[7])
            await room.send(X[:3], D[:3])
            twin.process([X[7], *X[:3]], [D[7], *D[:3]])
            ours, theirs = await room.process(X[part], D[part]), twin.process(X[part], D[part])
            assert type(ours[1]) is type(theirs[1])
            assert_allclose(ours, theirs, atol=1e-9)
        await room.set(mu=0.1)
        await room.flush()
        await room.save(tmp_path / "room.taps")
        assert_allclose(await (await client.load("copy", tmp_path / "room.taps")).weights, twin.weights)
        assert (await room.count, (await room.spec)["mu"]) == (twin.count, 0.1)
        with pytest.raises(Refused, match="same number"):
            await room.process([1, 2], [1])
        await client.delete("room")
        with pytest.raises(UnknownStream):
            await room.reset()
        assert [summary["stream"] for summary in await client.list()] == ["copy"]
    with pytest.raises(Refused, match="closed"):
        await room.send(1.0, 1.0)


@in_loop
async def test_tasks_on_one_stream_take_turns_in_order(endpoint):
    async with AsyncClient(endpoint) as client:
        room = await client.open("room", **SPEC)
        results = await asyncio.gather(
            room.process(X[:100_000], D[:100_000]),
            room.send(X[100_000], D[100_000]),
            *(room.process(X[at : at + 1], D[at : at + 1]) for at in range(100_001, 100_200)),
        )
    e = Filter(**SPEC).process(X[:100_200], D[:100_200])[1]
    assert_allclose(np.concatenate([pair[1] for pair in results if pair]), np.delete(e, 100_000), atol=1e-9)


@pytest.mark.slow
@in_loop
async def test_a_thousand_streams_overlap(endpoint):
    async with AsyncClient(endpoint) as client:

        async def work(n):
            stream = await client.open(f"s{n}", **SPEC)
            await stream.send(1.0, 1.0)
            return (await stream.process(X[:500], D[:500] + n))[1][0]

        firsts = np.array(await asyncio.gather(*map(work, range(1000))))
    assert_allclose(firsts - firsts[0], np.arange(1000), atol=1e-9)


@in_loop
async def test_sends_go_by_themselves_and_let_other_tasks_run(endpoint):
    async with AsyncClient(endpoint) as client, AsyncMonitor(endpoint, ["room"], ["errors"]) as monitor:
        room = await client.open("room", **SPEC)
        await room.send(1.0, 3.0)
        assert_array_equal((await monitor.receive()).e, [3.0])
        other, sent = asyncio.create_task(monitor.receive()), 1
        while not other.done():
            await room.send([1.0], [1.0])
            sent += 1
    with Client(endpoint) as client:
        assert client.stream("room").count == sent


@pytest.mark.parametrize("turns", [1, 3, 10])
@in_loop
async def test_a_cancelled_call_can_be_made_again(server, turns):
    async with AsyncClient(server.endpoint) as client:
        room, held = await client.open("room", **SPEC), threading.Barrier(2, timeout=60)
        server.call_soon(lambda: (held.wait(), held.wait()))  # so that no answer comes before the cancelling
        held.wait()
        tasks = [asyncio.create_task(room.process(X, D)), asyncio.create_task(room.reset())]
        for _ in range(turns):
            await asyncio.sleep(0)
        cancelled = [task.cancel() for task in tasks]
        held.wait()
        assert all(cancelled)
        await asyncio.wait(tasks)
        assert_allclose(await room.process(X, D), Filter(**SPEC).process(X, D), atol=1e-9)
        assert await room.count == len(X)


@in_loop
async def test_timeouts_name_the_endpoint_and_a_late_server_is_found(nowhere):
    async with AsyncClient(nowhere, timeout=0.1) as client:
        errors = await asyncio.gather(client.info(), client.open("room", **SPEC), return_exceptions=True)
        assert [(type(error), nowhere in str(error)) for error in errors] == [(NoAnswer, True)] * 2
    with pytest.raises(NoAnswer, match=nowhere):
        await AsyncMonitor(nowhere, timeout=0.1).receive()
    async with AsyncClient(nowhere) as client:
        streams = asyncio.create_task(client.list())
        await asyncio.sleep(0.1)
        with running(nowhere):
            assert await streams == []


@in_loop
async def test_closing_ends_the_waits_of_other_tasks(nowhere, endpoint):
    client = AsyncClient(nowhere)
    asking = asyncio.create_task(client.info())
    async with AsyncMonitor(endpoint) as monitor:
        reading = asyncio.create_task(anext(monitor, "ended"))
        await asyncio.sleep(0.05)
    await client.close()
    assert await reading == "ended"
    with pytest.raises(Refused, match="closed"):
        await asking


@in_loop
async def test_a_monitor_loses_nothing_to_cancelled_reads(endpoint):
    async with AsyncClient(endpoint) as client, AsyncMonitor(endpoint, kinds="errors") as monitor:
        room = await client.open("room", **SPEC)
        assert await monitor.receive(0.01) is None
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(monitor.receive(), 0.01)
        e, seen = (await room.process(X, D))[1], []
        async for message in monitor:
            seen.append(message.e)
            if message.at + len(message.e) == len(e):
                break
    assert_array_equal(np.concatenate(seen), e)
