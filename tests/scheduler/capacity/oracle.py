"""Whether a loss is survived, by trying every placement. Written from the manual; it shares no code with crsd's."""

from itertools import combinations, product

from tests.scheduler.world import Judge, domain


class Oracle(Judge):
    def survives(self, lost, where=None):
        """`lost` are the names of the nodes that fail together."""
        where = where or self.start
        left = {sid: name for sid, name in where.items() if name not in lost}
        running = (sid for sid in where if sid not in left and self.guests[sid].state == "running")
        homes = {unit: self._homes(unit, lost, left) for unit in {tuple(self._bundle(where, sid)) for sid in running}}
        if homes and all(own.state != "online" for name, own in self.nodes.items() if name not in lost):
            return False
        homes = {unit: [name for name in own if self._takes(name, unit)] for unit, own in homes.items() if own}
        room = {
            name: self.ceiling * own.maxmem - own.reserve - self.memory(where, name) for name, own in self.nodes.items()
        }
        for names in product(*homes.values()):
            placed = dict(zip(homes, names, strict=True))
            needed = (
                (name, sum(self.sizes[sid] for own in homes if placed[own] == name for sid in own)) for name in names
            )
            if all(size <= room[name] + 0.5 for name, size in needed) and self._agree(placed):
                return True
        return False

    def survived(self, where=None):
        """The nodes whose loss is survived."""
        return {name for name, own in self.nodes.items() if own.state != "offline" and self.survives({name}, where)}

    def _takes(self, name, unit):
        host = self.nodes[name]
        return host.state == "online" and all(self.guests[sid].maxcpu <= host.maxcpu for sid in unit)

    def _partner_rules(self, unit):
        ignored = self.outnumbered + self.bundling
        return [r for r in self.rules if r.type != "nodes" and r not in ignored and set(unit) & set(r.guests)]

    def _homes(self, unit, lost, left):
        """The other nodes that could run a unit, whatever their state and size. One that has none is not counted."""
        homes = set(self.nodes) - set(lost)
        for guest in map(self.guests.get, unit):
            homes &= set() if guest.blockers else set(guest.allowed_nodes or homes)
            homes = homes.intersection(*(r.nodes for r in self.rules if r.type == "nodes" and guest.sid in r.guests))
        for stated in self._partner_rules(unit):
            place = {name: domain(stated, host) for name, host in self.nodes.items()}
            held = {place[left[sid]] or left[sid] for sid in stated.guests if sid in left}
            if stated.type == "together" and held:
                homes = {name for name in homes if (place[name] or name) in held}
            else:
                homes = {name for name in homes if place[name] and place[name] not in held}
        return homes

    def _agree(self, placed):
        for one, other in combinations(placed, 2):
            for stated in self._partner_rules(one):
                if stated in self._partner_rules(other):
                    places = {domain(stated, self.nodes[placed[own]]) or placed[own] for own in (one, other)}
                    if len(places) != (1 if stated.type == "together" else 2):
                        return False
        return True
