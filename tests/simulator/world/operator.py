"""An operator, who runs one command after another."""

from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

from crsd.client.request import NoLeaderError, PendingRequest
from crsd.model.errors import InputError, UnavailableError
from crsd.protocol.ledger import Version
from crsd.protocol.operator import Order, Reply, Request
from crsd.protocol.topics import Envelope
from tests.simulator.world.network import Link, Packet

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

IDENTITY, SESSION = "operator-ops", "s"


@dataclass(slots=True)
class OperatorRun:
    """One command. `version` is that of the ledger in which a leader entered it."""

    request: Request
    began_s: float
    ended_s: float | None = None
    reply: Reply | None = None
    version: Version | None = None


class Operator:
    def __init__(self, world: "World") -> None:
        self.filters = world.network.topics.for_operator(IDENTITY, SESSION)
        self.links = world.network.links()
        self.runs: dict[str, OperatorRun] = {}
        self._world, self._timeline = world, world.timeline
        self._waiting: deque[dict[str, Any]] = deque()
        self._current: tuple[OperatorRun, PendingRequest] | None = None
        self._broker = 0
        self.links[0].attach(self)

    @property
    def is_idle(self) -> bool:
        return self._current is None

    def ask(self, verb: str, **fields: object) -> None:
        self._waiting.append({"verb": verb, **fields})
        if self.is_idle:
            self._begin()

    def orders(self) -> list[OperatorRun]:
        """Every order so far, acknowledged or not, oldest first."""
        return [run for run in self.runs.values() if run.request.verb in get_args(Order)]

    def connected(self, link: Link) -> None:
        """A call repeats itself, so there is nothing to do."""

    def deliver(self, packet: Packet) -> None:
        if self._current and isinstance(packet.envelope.message, Reply):
            self._advance(self._current[1], packet.envelope.message)

    def _begin(self) -> None:
        now_s, lease_s = self._timeline.now_s, self._world.timing.lease_s
        request = Request.model_validate({"id": f"{SESSION}-{len(self.runs)}", **self._waiting.popleft()})
        run = self.runs[request.id] = OperatorRun(request, now_s)
        self._timeline.say(IDENTITY, f"runs {request.verb} {request.sid or ' '.join(request.nodes)}")
        self._current = run, PendingRequest(request, lease_s, lease_s, now_s)
        self._poll(self._current[1])

    def _poll(self, call: PendingRequest) -> None:
        if self._current and self._current[1] is call:
            self._timeline.after(0.51, self._poll, call)
            self._advance(call, None)

    def _advance(self, call: PendingRequest, received: Reply | None) -> None:
        now_s = self._timeline.now_s
        try:
            if received and (reply := call.receive(received, now_s)):
                self._end(reply, "done")
            elif request := call.due(now_s):
                self.links[self._broker].publish(self._world.network.pack(Envelope(IDENTITY, request), now_s))
        except (InputError, UnavailableError) as error:
            if isinstance(error, NoLeaderError):
                self.links[self._broker].attach(None)
                self._broker = (self._broker + 1) % len(self.links)
                self.links[self._broker].attach(self)
            self._end(None, str(error))

    def _end(self, reply: Reply | None, text: str) -> None:
        assert self._current
        (run, _), self._current = self._current, None
        run.ended_s, run.reply = self._timeline.now_s, reply
        self._timeline.tally[f"{run.request.verb} {'answered' if reply else 'unanswered'}"] += 1
        self._timeline.say(IDENTITY, f"{run.request.verb}: {text}")
        if self._waiting:
            self._begin()
