"""Races that collide on every run, with no luck of timing."""

import asyncio
from unittest.mock import patch


async def collide(store, action, rival, *, write, together):
    """Hold `action` ahead of its `write`-th write to the store, from 0, and start `rival`.

    The write goes on once the rival has ended or, if `together`, with the rival's own first write.
    Gives both results. The rival's is None if the action made too few writes.
    """
    writes, rivals, go_on = 0, [], asyncio.Event()

    async def after_rival(method, *args, **kwargs):
        rivals.append(asyncio.create_task(rival()))
        rivals[0].add_done_callback(lambda _: go_on.set())
        await go_on.wait()
        return await method(*args, **kwargs)

    def watched(method):
        def call(*args, **kwargs):
            nonlocal writes
            writes += 1
            if writes == write + 1:
                return asyncio.ensure_future(after_rival(method, *args, **kwargs))
            if rivals and together:
                go_on.set()
            return method(*args, **kwargs)

        return call

    with patch.multiple(store, write=watched(store.write), transact=watched(store.transact)):
        result = await action()
    return result, await rivals[0] if rivals else None
