"""Whether the other nodes could hold a node's running guests if it failed. `capacity/orphans.py` says which count."""

from crsd.scheduler.capacity.orphans import Restarts
from crsd.scheduler.capacity.proof import prove
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.state.assignment import Assignment


def headroom(gate: Gate, assignment: Assignment) -> dict[str, bool]:
    """For each node that is not offline. A yes rests on a packing that was found; a very tight one may be missed."""
    restarts = Restarts(gate)
    rooms = restarts.rooms(assignment)
    names = gate.index.names
    return {names[node]: prove(restarts.orphans(assignment, [node]), rooms) is not None for node in restarts.mortal}
