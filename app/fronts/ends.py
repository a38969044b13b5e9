"""The two ends of a front's link: the service as the front sees it, and the front's host."""

import itertools
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.fronts.link import Link
from app.fronts.shelf import shelves
from app.http.connection import Caller
from app.runtime.front import Front, Offer
from app.runtime.memory import MemoryBudget
from app.runtime.metrics import Rows
from app.settings import ServerSettings
from data_gen.signature import Arrays, Signature
from data_gen.validation import Batch
from models.inference.prediction import Policy, Prediction

if TYPE_CHECKING:
    from app.runtime.served import Served
    from app.runtime.service import Service

SMALL_BODY = 2**16
"""Reading one costs less than asking about the queue, which `predict` checks in any case."""


class Loan:
    """While a front holds this, its host keeps a model or a stream under the same number."""

    _numbers = itertools.count()

    def __init__(self, link: Link) -> None:
        self.number = next(self._numbers)
        # The last to let go may be a codec's thread.
        give_back = partial(link.loop.call_soon_threadsafe, link.tell, Host.release, self.number)
        weakref.finalize(self, give_back).atexit = False


@dataclass(eq=False)
class RemoteOffer(Offer):
    loan: Loan


class RemoteFront(Front[RemoteOffer]):
    on_drain: Callable[[], Awaitable[None]]
    """Closes each connection once its request is answered."""

    def __init__(self, settings: ServerSettings, memory: MemoryBudget, shared: int) -> None:
        super().__init__(settings, memory)
        requests, answers = shelves(shared)
        self.link = Link(self, requests, answers)
        self._offers: dict[tuple[str, str | None], RemoteOffer] = {}
        self._relayed: dict[int, tuple[Receive, Send]] = {}
        self._numbers = itertools.count()

    @property
    def waiting(self) -> int:
        return len(self.link.calls)

    async def find(self, name: str, version: str | None) -> RemoteOffer:
        # If the host says to forget meanwhile, the answer goes into a table that is dropped.
        offers = self._offers
        if (name, version) not in offers:
            loan = Loan(self.link)
            found = await self.link.call(Host.find, loan.number, name, version)
            offers[name, version] = RemoteOffer(name, *found, loan)
        return offers[name, version]

    async def check_queue(self, model: RemoteOffer, body_bytes: int) -> None:
        if not 0 < body_bytes <= SMALL_BODY:
            await self.link.call(Host.check_queue, model.loan.number, body_bytes)

    async def predict(self, model: RemoteOffer, batch: Batch, policy: Policy) -> Prediction:
        return await self.link.call(Host.predict, model.loan.number, batch, policy)

    async def frames(
        self, model: RemoteOffer, batch: Batch, policy: Policy
    ) -> AsyncGenerator[Prediction, None]:
        loan = Loan(self.link)
        self.link.tell(Host.open_stream, loan.number, model.loan.number, batch, policy)
        try:
            while (frame := await self.link.call(Host.next_frame, loan.number)) is not None:
                yield frame
        finally:
            self.link.tell(Host.release, loan.number)

    async def relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Have the host answer a request, by calling `receive` and `send` from there."""
        number = next(self._numbers)
        self._relayed[number] = receive, send
        caller: Caller = scope["state"]["caller"]
        caller.on_leave = on_leave = lambda: self.link.tell(Host.leave, number)
        self.link.tell(Host.arrive, number)
        if caller.gone:
            on_leave()
        try:
            await self.link.call(Host.answer, number, {**scope, "state": None})
        finally:
            del self._relayed[number]

    # The host calls the rest.

    async def receive(self, number: int) -> Message:
        return await self._relayed[number][0]()

    async def send(self, number: int, messages: list[Message]) -> None:
        for message in messages:
            await self._relayed[number][1](message)

    def forget(self) -> None:
        self._offers = {}

    async def report(self) -> None:
        self.link.tell(Host.count, self.counts.hand_over())

    async def drain(self) -> None:
        await self.on_drain()
        await self.report()


class Host:
    """Does in the engine's process what one front asks."""

    def __init__(self, service: "Service", app: ASGIApp, shared: int) -> None:
        self.service, self.app = service, app
        requests, answers = shelves(shared)
        self.link = Link(self, answers, requests)
        self._models: dict[int, Served] = {}
        self._streams: dict[int, AsyncGenerator[Prediction, None]] = {}
        self._callers: dict[int, Caller] = {}
        """Of the requests that are being relayed."""

    def close(self) -> None:
        self._models.clear()
        self._streams.clear()

    def release(self, loan: int) -> None:
        """The event loop closes a stream that is let go."""
        self._models.pop(loan, None)
        self._streams.pop(loan, None)

    def count(self, rows: Rows) -> None:
        self.service.counts.merge(rows)

    async def find(
        self, loan: int, name: str, version: str | None
    ) -> tuple[str, Signature, Arrays, bool | None]:
        self._models[loan] = model = await self.service.find(name, version)
        return model.version, model.signature, model.example, model.zoned

    async def check_queue(self, model: int, body_bytes: int) -> None:
        await self.service.check_queue(self._models[model], body_bytes)

    async def predict(self, model: int, batch: Batch, policy: Policy) -> Prediction:
        return await self.service.predict(self._models[model], batch, policy)

    def open_stream(self, loan: int, model: int, batch: Batch, policy: Policy) -> None:
        self._streams[loan] = self.service.frames(self._models[model], batch, policy)

    async def next_frame(self, loan: int) -> Prediction | None:
        return await anext(self._streams[loan], None)

    async def answer(self, number: int, scope: Scope) -> None:
        unsent: list[Message] = []

        async def send(message: Message) -> None:
            nonlocal unsent
            unsent.append(message)
            if message["type"] != "http.response.start":  # That goes with the body's first piece.
                messages, unsent = unsent, []
                await self.link.call(RemoteFront.send, number, messages)

        scope["state"] = {"caller": self._callers[number]}
        try:
            await self.app(scope, partial(self.link.call, RemoteFront.receive, number), send)
        finally:
            del self._callers[number]

    def arrive(self, number: int) -> None:
        """Apart from `answer`, whose task may begin only after its client has left."""
        self._callers[number] = Caller()

    def leave(self, number: int) -> None:
        if caller := self._callers.get(number):
            caller.leave()
