"""A typed method for each question and order. A new one is a method here, and a type in `results` if none fits.

Asynchronous code awaits the methods of `Client`. Other code passes them, or any coroutine function that takes a
client first, to `call`: `call(settings, Client.retry, "vm:100")`.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from crsd.client.config import SettingOrderResult, SettingsResult, as_settings, completed
from crsd.client.growth import with_growth
from crsd.client.history import fetch_history
from crsd.client.report import ReportResult
from crsd.client.results import (
    EndedMigration,
    ExplainResult,
    GuestOrderResult,
    GuestsOrderResult,
    HistoryResult,
    NodesOrderResult,
    OrderResult,
    PlanResult,
    StatusResult,
)
from crsd.client.session import OperatorSession
from crsd.model.capacity import CapacityResult
from crsd.model.cluster import Cluster
from crsd.model.errors import UnavailableError
from crsd.model.needs import DOUBLE_UP
from crsd.model.proposed import Proposed
from crsd.model.series import Passage, Series
from crsd.model.totals import DAY_S, Totals
from crsd.protocol.archive import Query
from crsd.protocol.operator import Order, Reply
from crsd.settings.cluster.overrides import warn_if_doubtful
from crsd.settings.schema import Settings
from crsd.transport.mqtt import quiet_leftovers

if TYPE_CHECKING:
    from crsd.client.offline import PlaceResult

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

MOST_EXPLAINED = 500


class Client:
    """Each method raises InputError for a wrong name, and UnavailableError if no leader answers.

    Make one request at a time. Giving an order twice is harmless.
    """

    def __init__(self, settings: Settings, person: str = "") -> None:
        """A console names the `person` for whom it gives orders."""
        self.settings = settings
        self._person = person
        self._session = OperatorSession(settings)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def status(self) -> StatusResult:
        """What the leader sees and does."""
        reply = await self._session.ask("status")
        return StatusResult.of(_present(reply.status))

    async def history(self, last: int | None = None) -> HistoryResult:
        """crsd's own latest migrations, or the `last` of them. It is cheap enough to poll."""
        reply = await self._session.ask("history")
        records = reply.records[-last:] if last else reply.records
        return HistoryResult(tuple(map(EndedMigration.of, records)))

    async def archive(
        self, guest: str = "", node: str = "", since: float = 0.0, last: int | None = None
    ) -> HistoryResult:
        """A year's migrations, by anyone, and orders: those that match, or the `last` of them. `since` is Unix time."""
        return await fetch_history(self._session, Query(since=since, guest=guest, node=node), last)

    async def report(self, since: float, zone: tzinfo | None = None) -> ReportResult:
        """The sums from this Unix time until now, by the days of this zone, or else of this machine."""
        offset_s = round((datetime.now(UTC).astimezone(zone).utcoffset() or timedelta()).total_seconds())
        reply = await self._session.ask("report", query=Query(since=since, utc_offset_s=offset_s))
        return ReportResult.of(_present(reply.summary), self.settings.cluster, since)

    async def daily_totals(self, span_s: float) -> tuple[Totals, ...]:
        """The whole cluster's use on each UTC day that a leader has watched, oldest first."""
        reply = await self._session.ask("history", query=Query("totals", since=max(time.time() - span_s, 0.0)))
        return reply.page.days if reply.page else ()

    async def explain(self, sid: str) -> ExplainResult:
        """Why a guest last moved, and why it stays or is about to move."""
        reply = await self._session.ask("explain", sid=sid)
        explanation = _present(reply.explanation)
        # The ledger has only crsd's own latest migrations. The first release has no archive, and gives no page.
        page = (await self._session.ask("history", query=Query(guest=explanation.sid, limit=MOST_EXPLAINED))).page
        return ExplainResult.of(explanation, page.migrations if page else reply.records)

    async def plan(
        self, drain: Sequence[str] = (), ceiling: float | None = None, balance: bool = True, double_up: bool = False
    ) -> PlanResult:
        """The moves that the leader would make if these nodes were drained. Balancing them can take long."""
        risks = (DOUBLE_UP,) if double_up else ()
        reply = await self._session.ask("plan", nodes=tuple(drain), ceiling=ceiling, balance=balance, risks=risks)
        return PlanResult.of(_present(reply.plan))

    async def capacity(self, maxcpu: float = 1, maxmem: int | None = None) -> CapacityResult:
        """The losses that are survived, and when room runs out. With `maxmem`, how many more such guests fit."""
        reply = await self._session.ask("capacity", maxcpu=maxcpu, maxmem=maxmem)
        return with_growth(_present(reply.capacity), await self.daily_totals(365 * DAY_S), time.time())

    async def place(
        self, maxcpu: float, maxmem: int, count: int | None = None, tags: Sequence[str] = ()
    ) -> "PlaceResult":
        """The nodes for so many new guests with these tags, by this client's settings and those that they lack."""
        from crsd.client.offline import place

        cluster = await self.snapshot()
        settings = self.settings
        # The first release does not tell its settings.
        with contextlib.suppress(UnavailableError):
            settings = completed(self.settings, _present((await self._session.ask("config")).config))
        return await asyncio.to_thread(
            place, cluster, maxcpu, maxmem, settings, (), 1 if count is None else count, tags
        )

    async def snapshot(self) -> Cluster:
        """The cluster as the agents last reported it."""
        reply = await self._session.ask("snapshot")
        return _present(reply.cluster)

    async def load_history(self, after: str = "") -> tuple[Series, ...]:
        """A page of the guests' and nodes' recorded load, from after this id. It is empty at the end."""
        reply = await self._session.ask("past", after=after)
        return reply.series

    async def guest_week(self, sid: str) -> Series:
        """A guest's recorded load."""
        reply = await self._session.ask("weeks", sid=sid)
        return reply.series[0]

    async def node_weeks(self, nodes: Sequence[str], passages: Sequence[Passage]) -> tuple[Series, ...]:
        """Each node's recorded load, with that of the guests that these migrations show to have been on it."""
        reply = await self._session.ask("weeks", nodes=tuple(nodes), passages=tuple(passages))
        return reply.series

    async def proposal(self, verb: Literal["advice", "plan_move"], **fields: object) -> Proposed:
        """The bare answer behind `crsd.client.moves`."""
        return _present((await self._session.ask(verb, **fields)).proposed)

    async def ask(self, verb: Literal["plan_roll", "follow_roll"], **fields: object) -> Reply:
        """The bare answer behind `crsd.client.roll`."""
        return await self._session.ask(verb, **fields)

    async def order(self, verb: Order, reason: str = "", **fields: object) -> Reply:
        """Any order, with the fields of its request."""
        return await self._session.ask(verb, reason=reason, person=self._person, **fields)

    async def start_drain(
        self, nodes: Sequence[str], ceiling: float | None = None, risks: Iterable[str] = (), *, reason: str = ""
    ) -> NodesOrderResult:
        """The bare order to empty nodes, taking no risks but these. `crsd.client.drain.drain` also warns, and waits."""
        reply = await self.order("drain", reason, nodes=tuple(nodes), ceiling=ceiling, risks=tuple(sorted(risks)))
        return NodesOrderResult("drain", reply.text, tuple(nodes), changed=reply.changed)

    async def undrain(self, nodes: Sequence[str], *, reason: str = "") -> NodesOrderResult:
        """Put drained nodes back in service. `crsd.client.moves.restore` also brings their guests back."""
        reply = await self.order("undrain", reason, nodes=tuple(nodes))
        return NodesOrderResult("undrain", reply.text, tuple(nodes), changed=reply.changed)

    async def pause(self, for_s: float | None = None, *, reason: str = "") -> OrderResult:
        """Start no new migration, for so long or else until `resume`."""
        reply = await self.order("pause" if for_s is None else "pause_for", reason, for_s=for_s)
        return OrderResult("pause", reply.text, changed=reply.changed)

    async def resume(self, *, reason: str = "") -> OrderResult:
        """End a pause."""
        reply = await self.order("resume", reason)
        return OrderResult("resume", reply.text, changed=reply.changed)

    async def retry(self, sid: str, *, reason: str = "") -> GuestOrderResult:
        """Release a parked guest, and forget its failures."""
        reply = await self.order("retry", reason, sid=sid)
        return GuestOrderResult("retry", reply.text, reply.sids[0] if reply.sids else sid, changed=reply.changed)

    async def retry_all(self, *, reason: str = "") -> GuestsOrderResult:
        """Release every guest that is parked or waits after a failure."""
        reply = await self.order("retry_all", reason)
        return GuestsOrderResult("retry", reply.text, reply.sids, changed=reply.changed)

    async def pin(self, guests: Sequence[str], for_s: float | None = None, *, reason: str = "") -> GuestsOrderResult:
        """Let only a drain move these guests, for so long or else until `unpin`."""
        reply = await self.order("pin", reason, guests=tuple(guests), for_s=for_s)
        return GuestsOrderResult("pin", reply.text, reply.sids, changed=reply.changed)

    async def unpin(self, guests: Sequence[str], *, reason: str = "") -> GuestsOrderResult:
        reply = await self.order("unpin", reason, guests=tuple(guests))
        return GuestsOrderResult("unpin", reply.text, reply.sids, changed=reply.changed)

    async def set_setting(self, key: str, value: str, *, reason: str = "") -> SettingOrderResult:
        """Set one value for the whole cluster, above the files. It is text, as for `crsd config set`."""
        reply = await self.order("set", reason, key=key, value=value)
        warn_if_doubtful(key, value)
        return SettingOrderResult("set", reply.text, reply.keys[0], changed=reply.changed)

    async def unset_setting(self, key: str, *, reason: str = "") -> SettingOrderResult:
        """Leave a key to the files again."""
        reply = await self.order("unset", reason, key=key)
        return SettingOrderResult("unset", reply.text, reply.keys[0], changed=reply.changed)

    async def show_settings(self, key: str = "") -> SettingsResult:
        """The values that the leader works with, or those of one key or table, and where each comes from."""
        return SettingsResult.of(_present((await self._session.ask("config")).config), key)

    async def settings_in_force(self) -> Settings:
        """This client's settings, with the leader's `balancer`, `limits`, `nodes`, `guests` and `rules`."""
        return as_settings(_present((await self._session.ask("config")).config), self.settings)

    async def forget_node(self, node: str, *, reason: str = "") -> NodesOrderResult:
        """Have the leaders forget a node, until its agent starts anew. It must be dead, or run no guest."""
        reply = await self.order("forget", reason, nodes=(node,))
        return NodesOrderResult("forget", reply.text, (node,), changed=reply.changed)


Method = Callable[Concatenate[Client, Arguments], Coroutine[Any, Any, Answer]]


class BlockingClient:
    """Keeps one connection over several calls from code that is not asynchronous."""

    def __init__(self, settings: Settings) -> None:
        self._client = Client(settings)
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        quiet_leftovers(self._runner.get_loop())
        return self

    def __exit__(self, *_: object) -> None:
        with self._runner:
            self._runner.run(self._client.__aexit__())

    def call(self, method: Method[Arguments, Answer], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        return self._runner.run(method(self._client, *args, **kwargs))

    def all_load_history(self) -> Iterator[Series]:
        """Every page of `Client.load_history`, each fetched when it is needed."""
        after = ""
        while page := self.call(Client.load_history, after):
            yield from page
            after = page[-1].id


def call(
    settings: Settings, method: Method[Arguments, Answer], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Answer:
    """Connect, run one method to its end, and disconnect."""
    with BlockingClient(settings) as client:
        return client.call(method, *args, **kwargs)


def _present(part: Answer | None) -> Answer:
    if part is None:
        raise UnavailableError("the leader's reply lacks what was asked for")
    return part
