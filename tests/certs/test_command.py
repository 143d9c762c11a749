"""`crsd-certs`, beside the shell script of release 3b6f830 and judged by OpenSSL."""

import shutil
import subprocess
import sys

import pytest

from crsd.certs.command import main
from tests.support import ROOT

SET_UP = ["broker mq.example.org 10.0.0.1 ::1", "agent n1 n2", "-t 20000 leader n1", "operator ann"]


@pytest.fixture
def today(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["crsd-certs", *line.split()])
        return (main(), *capsys.readouterr())

    return run


@pytest.fixture
def release(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    for name in ("crsd-certs", "acl"):
        shown = subprocess.run(
            ["git", "show", f"3b6f830:config/mosquitto/{name}"], cwd=ROOT, capture_output=True, check=False
        )
        if shown.returncode:
            pytest.skip("needs the repository's history")
        (tmp_path / name).write_bytes(shown.stdout)

    def run(line):
        done = subprocess.run(
            ["sh", "./crsd-certs", *line.split()], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout, done.stderr

    return run


def verdict(certificate, purpose="sslclient"):
    trust = ["-CAfile", "crsd-pki/broker/ca.crt", "-CRLfile", "crsd-pki/broker/crl.pem", "-crl_check", "-x509_strict"]
    command = ["openssl", "verify", *trust, "-purpose", purpose, f"crsd-pki/{certificate}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return "ok" if done.returncode == 0 else "revoked" if "revoked" in done.stderr else "refused"


def described(folder):
    """Each file's mode, and each certificate's subject and extensions. OpenSSL's own backups are left out."""
    found = {}
    for path in (folder, *folder.rglob("*")):
        if path.parent.name != "issued" and path.suffix not in (".old", ".attr"):
            found[path.relative_to(folder)] = [path.stat().st_mode]
        if path.suffix == ".crt":
            wanted = "basicConstraints,keyUsage,extendedKeyUsage,subjectAltName"
            command = ["openssl", "x509", "-noout", "-subject", "-issuer", "-ext", wanted, "-in", path]
            found[path.relative_to(folder)] += sorted(subprocess.check_output(command).splitlines())
    return found


def test_output_files_and_modes_are_those_of_the_release(tmp_path, today, release):
    lines = [*SET_UP, "revoke n2"]
    expected = [release(line) for line in lines]
    (tmp_path / "crsd-pki").rename(tmp_path / "old")
    assert [today(line) for line in lines] == expected
    assert described(tmp_path / "crsd-pki") == described(tmp_path / "old")
    assert verdict("broker/broker.crt", "sslserver") == "ok"
    assert verdict("nodes/n1/agent.crt", "sslserver") == "refused"


def test_the_access_list_has_the_rules_of_the_release(today, release):
    ours, theirs = ([line for line in run("acl lab a b")[1].split("\n") if line[:1] != "#"] for run in (today, release))
    assert ours == theirs
    assert "topic write crsd/v1/lab/leader/leader-b/#" in ours


@pytest.mark.parametrize("made_by_release", [True, False])
def test_each_goes_on_with_the_authority_of_the_other(tmp_path, today, release, made_by_release):
    first, second = (release, today) if made_by_release else (today, release)
    for line in (*SET_UP, "revoke n2"):
        assert first(line)[0] == 0
    shutil.copy("crsd-pki/nodes/n1/leader.crt", "crsd-pki/earlier.crt")
    for line in ("agent n3", "leader n1", "revoke leader-n1"):
        assert second(line)[0] == 0
    assert second("revoke n2")[0] == 2
    assert {verdict(name) for name in ("nodes/n2/agent.crt", "nodes/n1/leader.crt", "earlier.crt")} == {"revoked"}
    assert {verdict(name) for name in ("nodes/n1/agent.crt", "nodes/n3/agent.crt")} == {"ok"}


@pytest.mark.parametrize(
    "line",
    [
        *("", "agent", "-x agent a", "sign a", "-t 0 agent a", "-t 100000 agent a", "agent a ../b", "agent leader-a"),
        *("agent " + "a" * 56, "broker mq:8883", "broker mqtts://mq", "revoke a", "acl lab", "acl lab a/b"),
    ],
)
def test_wrong_arguments_are_refused_as_by_the_release_and_write_nothing(tmp_path, today, release, line):
    status, output, errors = today(line)
    assert (status, output) == (2, "")
    assert not (tmp_path / "crsd-pki").exists()
    assert errors.splitlines()[-1].endswith(release(line)[2].splitlines()[-1])


def test_an_impossible_address_fails_as_in_the_release(today, release):
    assert today("broker 10.0.0.256")[0] == release("broker 10.0.0.256")[0] == 1


@pytest.mark.parametrize("name", ["ca.key", "ca.crt", "index.txt"])
def test_a_damaged_authority_is_named_and_issues_nothing(tmp_path, today, name):
    today("agent n1")
    (tmp_path / "crsd-pki/authority" / name).write_text("damaged")
    status, _, errors = today("agent n2")
    assert status == 1
    assert name in errors
    assert not (tmp_path / "crsd-pki/nodes/n2").exists()


def test_the_access_list_keeps_each_valid_viewer_off_the_agents_topics(today):
    assert today("viewer ann bob")[1] == "crsd-pki/viewers/ann/viewer.crt\ncrsd-pki/viewers/bob/viewer.crt\n"
    assert today("revoke viewer@bob")[0] == 0
    rules = today("acl lab a")[1]
    assert "user viewer@ann\ntopic deny crsd/v1/lab/node/#\n" in rules
    assert "viewer@bob" not in rules
