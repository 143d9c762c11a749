"""The first release's code, out of the checkout's history, to run beside today's."""

import subprocess
import sys

from tests.support import CRSD, ROOT

RELEASE = "3b6f830"


def unpack_release(folder):
    """Put it in a new folder, and give the command that runs its `crsd`. None if the history lacks it."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "crsd"], capture_output=True, check=False)
    if archive.returncode:
        return None
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    python = ["env", f"PYTHONPATH={folder}", sys.executable, "-P"]
    found = subprocess.check_output([*python, "-c", "import importlib.util as u; print(u.find_spec('crsd').origin)"])
    assert found.decode().startswith(str(folder))
    return [*python, "-m", "crsd"]


def codes_to_compare(folder, with_release):
    """For a benchmark: by name, the commands that run today's `crsd` and perhaps the release's."""
    if not with_release:
        return {"today": CRSD}
    return {"today": CRSD, RELEASE: unpack_release(folder / "release") or sys.exit(f"needs commit {RELEASE}")}
