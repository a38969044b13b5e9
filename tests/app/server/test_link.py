"""What crosses between a front and its host arrives unchanged, and stays so."""

import asyncio
import socket
from contextlib import asynccontextmanager

import numpy as np
import pytest

from app.fronts.link import Link, LinkLost
from app.fronts.shelf import SHELVED_BYTES, Shelf


class Echo:
    async def echo(self, value):
        return value


@asynccontextmanager
async def linked(room):
    """A function that has the other end echo, and the memory through which answers may come."""
    requests, answers = (memoryview(bytearray(room)) for _ in range(2))
    ours = Link(Echo(), Shelf(requests), Shelf(answers))
    theirs = Link(Echo(), Shelf(answers), Shelf(requests))
    for link, end in zip((ours, theirs), socket.socketpair(), strict=True):
        await ours.loop.connect_accepted_socket(lambda link=link: link, end)
    yield lambda value: ours.call(Echo.echo, value), np.asarray(answers)
    theirs.transport.abort()
    with pytest.raises(LinkLost):
        await ours.call(Echo.echo, None)


@pytest.mark.parametrize("room", [1, 2**20, 2**25])
def test_arrays_of_any_layout_cross_unchanged(room):
    rng = np.random.default_rng(0)
    arrays = [np.array(["solver", "refused"], "U9"), np.array(1.5), np.zeros((0, 3))]
    for dtype in ("f4", "f8", "i8", "?"):
        for size in (3, 201):
            x = rng.integers(2, size=(size, size, 2)).astype(dtype)
            arrays += [x, x.T, x[::2], *(np.broadcast_to(y, x.shape) for y in (x[0], x[0, 0, 0]))]
    arrays.append(np.frombuffer(rng.bytes(SHELVED_BYTES + 1), np.uint8))

    async def cross():
        async with linked(room) as (echo, _):
            return await asyncio.gather(*map(echo, arrays))

    for array, copy in zip(arrays, asyncio.run(cross()), strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert copy.flags.aligned


def test_a_place_is_reused_only_when_the_last_view_of_it_has_gone():
    rng, kept, shelved = np.random.default_rng(0), {}, 0

    async def cross():
        nonlocal shelved
        async with linked(12 * SHELVED_BYTES) as (echo, shelf):
            for turn in range(200):
                sent = rng.random(rng.integers(SHELVED_BYTES // 8, SHELVED_BYTES // 2))
                sent.flags.writeable = bool(turn % 2)
                kept[turn] = sent[5::3], (await echo(sent))[5::3]
                shelved += np.may_share_memory(kept[turn][1], shelf)
                assert all(np.array_equal(*pair) for pair in kept.values())
                if len(kept) > 4:
                    del kept[rng.choice(list(kept))]

    asyncio.run(cross())
    assert 100 < shelved < 200
