"""`crsd plan` on large clusters that are far from even. With `--release`, beside the first release."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from crsd.files.cluster_file import dump_cluster
from tests.benchmarks.bench_proxmox import children_time, mixed_cluster, row, show, timed
from tests.release import RELEASE, codes_to_compare

SIZES = [(1_000, 50_000), (100, 5_000), (10, 20_000), (10, 2_000), (2, 2)]
"""The last shows the time of starting up."""


def measure(code, path, config):
    line = [*code, "plan", path, "--config", config, "--json"]
    seconds, done = timed(lambda: subprocess.run(line, capture_output=True, check=True), repeats=1, clock=children_time)
    made = json.loads(done.stdout)
    return show(seconds), f"{len(made['moves']):,}", f"{made['imbalance_after']:.3f}%"


def main():
    with tempfile.TemporaryDirectory() as folder:
        path, config = Path(folder, "cluster.json"), Path(folder, "crsd.toml")
        config.touch()
        codes = codes_to_compare(Path(folder), "--release" in sys.argv)
        headings = ["CPU time", "Moves", "Imbalance left", f"{RELEASE}: CPU time", "Moves", "Imbalance left"]
        print(row("Nodes x guests", *headings[: 3 * len(codes)]), "|---" * (1 + 3 * len(codes)) + "|", sep="\n")
        for nodes, guests in SIZES:
            path.write_text(json.dumps(dump_cluster(mixed_cluster(nodes, guests))))
            cells = (cell for code in codes.values() for cell in measure(code, path, config))
            print(row(f"{nodes:,} x {guests:,}", *cells), flush=True)


if __name__ == "__main__":
    main()
