"""The warnings that moves at a risk call for."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from crsd.model.cluster import Guest, Node
from crsd.model.moves import Move, risk_warnings
from crsd.model.needs import objections
from crsd.model.words.names import Names


def explained_risks(moves: Iterable[Move], nodes: Iterable[Node], guests: Mapping[str, Guest]) -> list[str]:
    """A sentence for each kind of risk that these moves take, and each cause of it."""
    by_name = {node.name: node for node in nodes}
    takers: dict[tuple[str, str], list[Move]] = {}
    for move in (move for move in moves if move.risks):
        is_known = move.sid in guests and {move.source, move.target} <= by_name.keys()
        against = list(objections(guests[move.sid], by_name[move.source], by_name[move.target])) if is_known else []
        for risk in move.risks:
            cause = "; ".join(own.cause for own in against if own.risk == risk)
            takers.setdefault((risk, cause), []).append(replace(move, risks=(risk,)))
    return [
        Names(guests).sentence(f"{warning}: {cause}" if cause else warning)
        for (_, cause), own in sorted(takers.items())
        for warning in risk_warnings(own)
    ]
