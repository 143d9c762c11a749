"""The memory of a leader and its agents over a virtual month in which guests come and go."""

import gc
import itertools
import random
import resource
from dataclasses import replace
from pathlib import Path

from crsd.model.words.units import MIB
from crsd.protocol.codec import encode
from tests.leader.rig import Rig, vm

NODES, GUESTS = [f"n{number}" for number in range(8)], 160
STEP_S = 300
REPLACED_PER_HOUR = 4


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / MIB


def main():
    rng, numbers = random.Random(1), itertools.count()

    def newcomer():
        # New guests crowd the first nodes, so that there is always something to balance.
        return vm(next(numbers), NODES[int(rng.triangular(0, len(NODES), 0))], gib=1, cpu=rng.uniform(0, 0.9))

    timing = {"agent": {"interval": "10m"}, "balancer": {"mode": "auto", "interval": "10m"}, "leader": {"lease": "2h"}}
    rig = Rig([newcomer() for _ in range(GUESTS)], NODES, NODES[:1], STEP_S, **timing)
    print(
        "| Day | Guests ever seen | Migrations | Ids in the history | Ledger | Resident memory |\n" + "|---" * 6 + "|"
    )
    for hour in range(1, 35 * 24 + 1):
        for sid in rng.sample(sorted(rig.guests), REPLACED_PER_HOUR):
            del rig.guests[sid]
            guest = newcomer()
            rig.guests[guest.sid] = guest
        rig.guests = {sid: replace(guest, cpu=guest.cpu * rng.uniform(0.9, 1.1)) for sid, guest in rig.guests.items()}
        rig.run(3600)
        if hour % (7 * 24) == 0:
            balancer = rig.leader.balancer
            print(
                f"| {hour // 24} | {GUESTS + hour * REPLACED_PER_HOUR:,} | {balancer.tracker.outcomes.total():,} "
                f"| {len(balancer.history.ids()):,} | {len(encode(balancer.writer.ledger)) / 1024:.0f} KiB "
                f"| {resident_mib():.1f} MiB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
