"""Fetches the history page by page, from a leader of any release."""

from collections.abc import Sequence
from dataclasses import replace

from crsd.client.results import EndedMigration, GivenOrder, HistoryResult
from crsd.client.session import OperatorSession
from crsd.model.words.lookup import require_node, require_sid
from crsd.model.words.times import iso_time
from crsd.protocol.archive import MAX_PAGE, Page, Query
from crsd.protocol.ledger import Record
from crsd.protocol.orders import OrderRecord

PAGE = MAX_PAGE
"""So many entries take one request."""
_FIRST_RELEASE = "the leader's release keeps only its latest 500 migrations: upgrade crsd on the leader candidates"


async def fetch_history(session: OperatorSession, query: Query, last: int | None) -> HistoryResult:
    """The migrations that match, or the `last` of them, and at most as many orders from the same span."""
    pages = await _pages(session, query, last)
    records = [record for page in pages for record in page.migrations]
    omitted = pages[0].older
    since = records[0].started_at if omitted else query.since
    order_pages = await _pages(session, replace(query, kind="order", since=since), last)
    return HistoryResult(
        migrations=tuple(map(EndedMigration.of, records)),
        orders=tuple(_given(order) for page in order_pages for order in page.orders),
        omitted=omitted,
        omitted_orders=order_pages[0].older,
        warnings=pages[0].warnings,
    )


async def _pages(session: OperatorSession, query: Query, last: int | None) -> list[Page]:
    """Oldest first."""
    pages: list[Page] = []
    while True:
        wanted = MAX_PAGE if last is None else min(last - MAX_PAGE * len(pages), MAX_PAGE)
        query = replace(query, limit=wanted)
        reply = await session.ask("history", query=query)
        pages.insert(0, reply.page or await _of_first_release(session, reply.records, query))
        if not pages[0].rest or (last and MAX_PAGE * len(pages) >= last):
            return pages
        query = replace(query, before=pages[0].rest)


async def _of_first_release(session: OperatorSession, records: Sequence[Record], query: Query) -> Page:
    """That release ignores a query, and gives all that its ledger has."""
    if query.kind != "migration":
        return Page()
    cluster = (await session.ask("snapshot")).cluster if query.guest or query.node else None
    moves = [record.move for record in records]
    names = {move.sid: "" for move in moves} | {guest.sid: guest.name for guest in (cluster.guests if cluster else ())}
    sid = query.guest and require_sid(query.guest, names)
    if query.node:
        known = {node.name for node in (cluster.nodes if cluster else ())}
        require_node(query.node, known | {node for move in moves for node in (move.source, move.target)})
    matching = tuple(
        record
        for record in records
        if record.started_at >= query.since
        and sid in ("", record.move.sid)
        and query.node in ("", record.move.source, record.move.target)
    )
    latest = matching[-query.limit :]
    return Page(latest, older=len(matching) - len(latest), warnings=(_FIRST_RELEASE,) if query.since else ())


def _given(order: OrderRecord) -> GivenOrder:
    return GivenOrder(
        id=order.id,
        time=iso_time(order.at, "milliseconds"),
        order=order.verb,
        by=order.by,
        reason=order.reason,
        message=order.text,
        sids=order.sids,
        nodes=order.nodes,
    )
