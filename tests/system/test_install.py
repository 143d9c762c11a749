"""Installed outside the checkout with the `demo` extra, `crsd demo` and its console run. Needs a package index."""

import re
import shutil
import subprocess
import sys
import venv

import pytest

from tests.cli.live.stage import read_until
from tests.support import ROOT
from tests.web.visits import assert_serves_itself, opened

pytestmark = pytest.mark.system


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What git tracks, as it is in the work tree, so that a file which was never added is missed."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git, and a checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m."],
    ):
        run("git", *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One for both sources, since the dependencies take most of the time."""
    venv.create(folder := tmp_path_factory.mktemp("env"))
    return folder


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo_runs(repository, environment, source, tmp_path):
    pip = sys.executable, "-m", "pip", "--python", environment / "bin/python", "--quiet"
    run(*pip, "uninstall", "--yes", "crsd", cwd=tmp_path)
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", repository, cwd=tmp_path)
    url = next(tmp_path.glob("crsd-*.whl")).as_uri() if source == "wheel" else f"git+file://localhost{repository}"
    run(*pip, "install", "--no-compile", f"crsd[demo] @ {url}", cwd=tmp_path)
    certs = environment / "bin/crsd-certs"
    assert "user leader-n1\n" in run(certs, "acl", "lab", "n1", cwd=tmp_path)
    assert run(certs, "agent", "n1", cwd=tmp_path) == "crsd-pki/nodes/n1/agent.crt\n"

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([environment / "bin/crsd", "demo"], cwd=tmp_path, env={}, **pipes) as demo:
        try:
            address = re.search(r"Console: (\S+)", read_until(demo.stdout, "succeeded"))[1]
            with opened(address) as console:
                assert_serves_itself(console)
        finally:
            demo.terminate()
        printed, errors = demo.communicate()
    assert demo.returncode == 0, errors
    assert re.search(r"^[1-9]\d* migrations? took the imbalance", printed, re.MULTILINE)
