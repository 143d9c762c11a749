"""`make fuzz`: run each target under atheris for a while. What it finds is left in tests/fuzz/finds/TARGET/."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["crsd"]):
    from tests.fuzz.targets import TARGETS

FINDS = Path(__file__).parent / "finds"
BY_NAME = {target.__name__: target for target in TARGETS}


def fuzz(name, seconds):
    """Never returns: libFuzzer ends the process."""
    corpus = Path(tempfile.gettempdir(), "crsd-fuzz", name)
    for folder in (corpus, FINDS / name):
        folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(TARGETS[BY_NAME[name]]):
        (corpus / f"start-{number}").write_bytes(data)
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={FINDS / name}/", "-timeout=60", "-max_len=2048"]
    atheris.Setup([sys.argv[0], *flags, "-verbosity=0", "-print_final_stats=1", str(corpus)], BY_NAME[name])
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", nargs="?", choices=BY_NAME, help="all by default")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (60)")
    options = parser.parse_args()
    if options.target:
        fuzz(options.target, options.seconds)
    command = [sys.executable, "-m", "tests.fuzz", f"--seconds={options.seconds}"]
    failed = [name for name in BY_NAME if subprocess.run([*command, name], check=False).returncode]
    sys.exit(f"finds in: {', '.join(failed)}" if failed else 0)


main()
