"""The verbs of node.sh that touch only files, in a real shell."""

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from crsd.certs.signing import requested_key
from crsd.setup.nodes.facts import parse_files
from crsd.setup.nodes.machine import Machine, NodeError, UnreachableError

LIKE_SSH = ["sh", "-c", 'echo "Welcome."; eval "$1"', "ssh"]
"""It hands its one argument to a shell, after a login script has spoken."""


def test_a_key_stays_where_it_is_made_and_no_secret_is_told(tmp_path):
    folder, machine = tmp_path / "it's $(a) folder", Machine(LIKE_SSH)
    request = machine.call("request", f"{folder}/agent.key")
    machine.call("adopt", f"{folder}/agent.key")
    machine.call("token", f"{folder}/web.token")
    machine.write(f"{folder}/proxmox-token", b"crsd@pve!agent-n1=secret\n", 0o600)
    machine.write(f"{folder}/agent.password", b"secret", 0o600)
    machine.write(f"{folder}/crsd.toml", "# ü\n".encode())
    files = parse_files(machine.call("files", str(folder)).decode())
    assert {path.removeprefix(f"{folder}/"): content for path, content in files.contents.items()} == {
        "agent.key": requested_key(request).public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo),
        "web.token": b"",
        "proxmox-token": b"crsd@pve!agent-n1",
        "agent.password": b"",
        "crsd.toml": "# ü\n".encode(),
    }
    assert files.contents.keys() - files.private == {f"{folder}/crsd.toml"}
    assert len(bytes.fromhex((folder / "web.token").read_text())) == 32


def test_a_files_name_stays_a_name(tmp_path):
    odd = ["crsd.toml ", "a\u2028b", "$(id) *"]
    for name in (*odd, "x\nfact\tproxmox\tyes"):
        (tmp_path / name).write_text("secret")
    files = parse_files(Machine(LIKE_SSH).call("files", str(tmp_path)).decode())
    assert files.contents == {f"{tmp_path}/{name}": b"" for name in odd}


def test_a_file_that_arrives_in_part_replaces_nothing(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(NodeError, match="only a part of"):
        Machine().call("write", str(tmp_path / "file"), "644", "10", data=b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_failure_of_ssh_is_told_from_one_on_the_node():
    with pytest.raises(UnreachableError, match="No route"):
        Machine(["sh", "-c", "echo No route >&2; exit 255"]).call("run", "true")
    with pytest.raises(NodeError, match="run failed with status 1") as raised:
        Machine(LIKE_SSH).call("run", "false")
    assert not isinstance(raised.value, UnreachableError)
