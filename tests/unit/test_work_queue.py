import asyncio

from support.manifests import resource
from tunewright_operator.cache import Cache, Key
from tunewright_operator.children import names
from tunewright_operator.queue import WorkQueue

KEY = Key("FineTuneJob", "default", "job")


def pod(name, version):
    metadata = names.metadata(resource(), name) | {"uid": name, "resourceVersion": str(version)}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"image": "trainer"}]}}


def serve(script):
    """Runs `script(queue, call number)` as the handler on three workers until it says "stop"."""

    async def main():
        queue, calls, stop = WorkQueue(), [], asyncio.Event()

        async def handle(key):
            calls.append(key)
            outcome = await script(queue, len(calls))
            return stop.set() if outcome == "stop" else outcome

        workers = [asyncio.create_task(queue.work(handle)) for _ in range(3)]
        queue.add(KEY)
        await asyncio.wait_for(stop.wait(), 30)
        await asyncio.sleep(0.05)
        assert not any(worker.done() for worker in workers)
        return len(calls)

    return asyncio.run(main())


def test_a_key_added_while_in_work_is_served_once_more_afterwards():
    order = []

    async def script(queue, call):
        order.append(f"begin {call}")
        if call == 1:
            for _ in range(5):
                queue.add(KEY)
            await asyncio.sleep(0.05)
        order.append(f"end {call}")
        return "stop" if call == 2 else None

    serve(script)
    assert order == ["begin 1", "end 1", "begin 2", "end 2"]


def test_a_key_comes_back_after_an_error_and_when_it_asks_to():
    async def script(queue, call):
        if call == 1:
            raise ConnectionError
        return 0.01 if call == 2 else "stop"

    assert serve(script) == 3


def test_a_worker_that_hangs_is_noticed():
    seen = []

    async def script(queue, call):
        queue.add(KEY)
        await asyncio.sleep(0.05)
        seen.append((queue.stuck(), queue.stuck(0.01), queue.depth()))
        return "stop"

    serve(script)
    assert seen[0] == ([], [KEY], 1)


def test_the_cache_never_goes_back_in_time():
    cache = Cache()
    assert cache.put(pod("a", 10)) == KEY
    assert cache.put(pod("a", 9)) is None
    assert cache.children(KEY) == [pod("a", 10)]


def test_a_list_shows_missed_deletions_but_spares_what_is_newer():
    cache = Cache()
    for each in (pod("deleted", 1), pod("listed", 2), pod("newer", 9)):
        cache.put(each)
    assert cache.remove_unlisted("Pod", "another", [], version=5) == set()
    assert cache.remove_unlisted("Pod", None, [pod("listed", 2)], version=5) == {KEY}
    assert cache.children(KEY) == [pod("listed", 2), pod("newer", 9)]
    assert cache.gone_pods(KEY) == [pod("deleted", 1)]
