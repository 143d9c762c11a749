"""Small clusters for the planner's tests, and a judge of moves that shares no code with the gate."""

import random
from dataclasses import replace
from itertools import combinations

from crsd.model.cluster import Cluster, Guest, Node, Rule
from crsd.model.words.units import GIB
from crsd.scheduler.whole_plan import plan
from tests.support import settings

NO_BALANCING = {"usage": "basic"}


def node(name, gib=100, cores=16, **fields):
    """With 100 GiB, a guest's size is its share in percent."""
    return Node(name, cores, gib * GIB, **fields)


def vm(number, on, gib=1, cpu=0.1, cores=2, **fields):
    sid = number if isinstance(number, str) else f"vm:{number}"
    return Guest(sid, on, cores, int(gib * GIB), cpu, int(gib * GIB), **fields)


def ballast(on, gib, cpu=0.1):
    """Load that never moves."""
    return vm(f"vm:ballast-{on}", on, gib, cpu, automation="never")


def rule(kind, *numbers, **fields):
    return Rule(kind, tuple(own if isinstance(own, str) else f"vm:{own}" for own in numbers), **fields)


def cluster(nodes, *parts):
    """Nodes by letter or as objects, then guests and rules in any order."""
    return Cluster(
        tuple(node(own) if isinstance(own, str) else own for own in nodes),
        tuple(part for part in parts if isinstance(part, Guest)),
        tuple(part for part in parts if isinstance(part, Rule)),
    )


def unbalanced_plan(given, drain=(), ceiling=None, leader_state=None, **tables):
    """The plan's drains and repairs alone."""
    return plan(given, settings(**tables), drain=drain, ceiling=ceiling, standing=leader_state, balance=False)


def route(moves):
    """'1>b 2>c'."""
    return " ".join(f"{move.sid.removeprefix('vm:')}>{move.target}" for move in moves)


def reasons(skipped):
    return {entry.sid: entry.refusal.reason for entry in skipped}


def domain(stated, host):
    """The node's place under a rule's scope. None if nobody has said."""
    return host.name if stated.scope == "node" else (host.domains or {}).get(stated.scope)


def holds(stated, where, nodes=None):
    """`nodes`, by name, are needed for a rule with a scope."""
    places = [where[sid] for sid in stated.guests]
    if stated.type == "nodes":
        return all(place in stated.nodes for place in places)
    if stated.type == "together" and len(set(places)) == 1:
        return True
    places = [domain(stated, nodes[place]) for place in places] if nodes else places
    return None not in places and len(set(places)) == (1 if stated.type == "together" else len(places))


class Judge:
    """The safety of a move, written from the manual."""

    def __init__(self, given, drain=(), ceiling=0.9):
        self.nodes = {own.name: own for own in given.nodes}
        self.guests = {guest.sid: guest for guest in given.guests}
        self.rules = [stated for stated in given.rules if stated.strict]
        self.drain, self.ceiling = set(drain), ceiling
        self.bundling = [stated for stated in self.rules if (stated.type, stated.scope) == ("together", "node")]
        self.outnumbered = [stated for stated in self.rules if stated.type == "apart" and self._outnumbers(stated)]
        self.start = {guest.sid: guest.node for guest in given.guests}
        self.sizes = {
            guest.sid: (guest.memhost or guest.mem or 0) if guest.state == "running" else 0 for guest in given.guests
        }
        self.overhead = {
            own.name: 0 if own.mem is None else own.mem - own.arcsize - self._load(self.start, own.name)
            for own in given.nodes
        }

    def _outnumbers(self, stated):
        places = {domain(stated, host) or host for host in self.nodes.values()}
        return len({min(self._group(sid)) for sid in stated.guests}) > len(places)

    def _load(self, where, name):
        return sum(self.sizes[sid] for sid, place in where.items() if place == name)

    def memory(self, where, name):
        return self.overhead[name] + self._load(where, name)

    def memory_share(self, where, name, more=0):
        return (self.memory(where, name) + more + self.nodes[name].reserve) / self.nodes[name].maxmem

    def objection(self, where, sid, target, arriving=()):
        """What is wrong with one move. `arriving` are the guests on their way to the target."""
        guest, source, host = self.guests[sid], self.nodes[where[sid]], self.nodes[target]
        evacuated, size = guest.node in self.drain, self.sizes[sid]
        vendors = {self.nodes[guest.node].cpu_vendor, host.cpu_vendor} - {""}
        live = guest.state == "running" and sid.startswith("vm:")
        present = where | dict.fromkeys(arriving, target)
        own = [stated for stated in self.rules if sid in stated.guests]
        more = size + sum(self.sizes[other] for other in arriving)
        faults = {
            "it is there already": source is host,
            "a node is unavailable": host.state != "online" or target in self.drain or source.state == "offline",
            "too few cores": guest.maxcpu > host.maxcpu,
            "locked or blocked": guest.lock or guest.blockers or guest.state == "unknown",
            "automation": guest.automation == "never" or (guest.automation == "drain-only" and not evacuated),
            "a container": sid.startswith("ct:") and guest.state == "running" and not evacuated,
            "resting": guest.resting in ("backoff", "parked"),
            "not allowed": guest.allowed_nodes is not None and target not in guest.allowed_nodes,
            "another vendor": guest.cpu_model == "host" and len(vendors) > 1,
            "a risk": live and len(vendors) > 1 and not evacuated,
            "beside a rival": any(self._meets_rival(r, present, sid, target) for r in own if r.type == "apart"),
            "an unknown domain": any(self._is_blind(r, where, target) for r in own),
            "parts a group": any(
                holds(r, where, self.nodes) and not holds(r, where | {sid: target}, self.nodes)
                for r in own
                if r.type == "together" and not self._group(sid).issuperset(r.guests)
            ),
            "leaves its nodes": any(
                r.type == "nodes" and source.name in r.nodes and target not in r.nodes for r in own
            ),
            "overfull": size and self.memory_share(where, target, more) > self.ceiling + 1e-9,
        }
        return next((fault for fault, found in faults.items() if found), None)

    def _meets_rival(self, stated, where, sid, target):
        """Within a domain that it shares already, a guest may still go to a node of its own."""
        rivals = {where[other] for other in stated.guests if other != sid}
        theirs = {domain(stated, self.nodes[name]) for name in rivals} - {domain(stated, self.nodes[where[sid]])}
        return stated not in self.outnumbered and (target in rivals or domain(stated, self.nodes[target]) in theirs)

    def _is_blind(self, stated, where, target):
        joins = stated.type == "together" and any(where[other] == target for other in stated.guests)
        return domain(stated, self.nodes[target]) is None and not joins

    def check(self, moves):
        """Assert that every prefix is safe, and that only a bundle's own moves part it. Gives where all end up."""
        where = dict(self.start)
        united = self._united(where)
        for move, following in zip(moves, [*moves[1:], None], strict=False):
            assert where[move.sid] == move.source, move
            assert not (fault := self.objection(where, move.sid, move.target)), (fault, move)
            where[move.sid] = move.target
            if not (following and move.bundle and (following.bundle, following.target) == (move.bundle, move.target)):
                assert self._united(where) >= united, move
                united = self._united(where)
        return where

    def _united(self, where):
        pairs = (pair for stated in self.bundling for pair in combinations(stated.guests, 2))
        return {(one, other) for one, other in pairs if where[one] == where[other]}

    def drained(self, where):
        return self.drain.isdisjoint(where.values())

    def mended(self, where):
        return all(holds(stated, where, self.nodes) for stated in self.rules)

    def _group(self, sid):
        group = {sid}
        for _ in self.bundling:
            group.update(*(r.guests for r in self.bundling if group & set(r.guests)))
        return group

    def _bundle(self, where, sid):
        return sorted(member for member in self._group(sid) if where[member] == where[sid])

    def fewest_moves(self, done, limit=4):
        """By trying everything: the length of the shortest safe sequence that ends well, or None."""
        levels = [[self.start], *([] for _ in range(limit))]
        best = {tuple(self.start.values()): 0}
        for moves, level in enumerate(levels):
            if any(map(done, level)):
                return moves
            for where in level if moves < limit else ():
                for bundle in {tuple(self._bundle(where, sid)) for sid in where}:
                    for target in self.nodes if moves + len(bundle) <= limit else ():
                        key = tuple(target if sid in bundle else place for sid, place in where.items())
                        if moves + len(bundle) < best.get(key, limit + 1) and (
                            after := self._go(where, bundle, target)
                        ):
                            best[key] = moves + len(bundle)
                            levels[moves + len(bundle)].append(after)
        return None

    def _go(self, where, bundle, target):
        for sid in bundle:
            if self.objection(where, sid, target):
                return None
            where = where | {sid: target}
        return where


def random_cluster(seed, most_nodes=4, most_guests=8, oddness=0.06):
    """A crowded cluster with rules, some of them broken. `oddness` is how often each restriction occurs."""
    rng = random.Random(seed)
    names = [f"n{number}" for number in range(rng.randint(max(most_nodes - 2, 2), most_nodes))]
    count = rng.randint(max(most_guests - 4, 2), most_guests)
    typical = rng.uniform(45, 80) * len(names) / count

    def odd(*choices, usual=None):
        return rng.choice(choices) if rng.random() < oddness else usual

    guests, used = [], dict.fromkeys(names, 0)
    for number in range(count):
        gib = min(max(round(typical * rng.uniform(0.2, 1.7)), 1), 85)
        home = rng.choice([name for name in names if used[name] + gib <= 92] or [min(names, key=used.get)])
        gib = max(min(gib, 92 - used[home]), 1)
        used[home] += gib
        fields = {
            "state": odd("stopped", "template", usual="running"),
            "lock": odd("backup", "", "", usual=""),
            "blockers": odd(("usb0",), (), (), usual=()),
            "allowed_nodes": odd((home, *rng.sample(names, 2))),
            "cpu_model": odd("host", usual="") or odd("host", usual=""),
            "automation": odd("never", "drain-only", usual="auto"),
            "resting": odd("parked", "backoff", None, None),
        }
        sid = f"{odd('ct', usual='vm')}:{number}"
        guests.append(vm(sid, home, gib, rng.uniform(0, 3), odd(12, usual=2), **fields))

    nodes = []
    for name in names:
        running = sum(guest.mem for guest in guests if guest.node == name and guest.state == "running")
        cache = odd(5 * GIB, usual=0)
        fields = {
            "mem": running + cache + rng.randint(0, 3) * GIB if cache or rng.random() < 0.3 else None,
            "arcsize": cache,
            "reserve": odd(6 * GIB, usual=0),
            "cpu_vendor": odd("AuthenticAMD", usual="GenuineIntel"),
            "state": odd("maintenance", "offline", usual="online"),
        }
        nodes.append(node(name, cores=odd(8, usual=16), **fields))

    rules = []
    for _ in range(rng.randint(0, max(count // 2, 2))):
        kind, strict = rng.choice(["apart", "apart", "together", "nodes"]), rng.random() < 0.8
        size = min(rng.choice([1, 1, 2] if kind == "nodes" else [2, 2, 2, 3]), count)
        sids = tuple(guest.sid for guest in rng.sample(guests, size))
        homes = rng.sample(names, rng.randint(1, len(names) - 1)) if kind == "nodes" else []
        rules.append(Rule(kind, sids, strict, {name: rng.choice([0, 0, 1]) for name in homes}, rng.random() < 0.5))
    return Cluster(tuple(nodes), tuple(guests), tuple(rules))


def racked_cluster(seed, most_nodes=4, most_guests=8, oddness=0.06):
    """A random cluster in two or three racks, where most rules go by rack and now and then a node names none."""
    given, rng = random_cluster(seed, most_nodes, most_guests, oddness), random.Random(-seed)
    racks = rng.choice([2, 2, 3])
    nodes = (
        host if number and rng.random() < oddness else replace(host, domains={"rack": f"r{number % racks}"})
        for number, host in enumerate(given.nodes)
    )
    rules = (replace(r, scope="rack") if r.type != "nodes" and rng.random() < 0.7 else r for r in given.rules)
    return Cluster(tuple(nodes), given.guests, tuple(rules))
