"""`crsd setup --output`."""

import json
import os

import pytest
from cryptography import x509

from crsd.model.errors import InputError
from crsd.settings.load import load_settings
from crsd.setup.wanted.config import ConfigFile, without_setup
from crsd.setup.wanted.roster import Roster
from tests.cli.test_planning import run
from tests.support import ROOT


def written(folder, nodes, *words):
    return json.loads(run("setup", "--output", folder, "--nodes", nodes, "--json", *words).stdout)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_writes_the_files_that_setup_would(world, tmp_path):
    written(tmp_path / "out", "n1,n2,n3")
    for name in ("n1", "n2"):
        files, real = contents(tmp_path / "out" / name / "etc/crsd"), world[name].files
        assert [
            path for path in files.keys() ^ real.keys() if "/issued/" not in path and "/installed/" not in path
        ] == []
        assert [files.get(path) == real.get(path) for path in ("broker/acl", "broker/mosquitto.conf")] == [True] * 2
        links = (tmp_path / "out" / name).glob("etc/systemd/system/multi-user.target.wants/*")
        assert {link.stem for link in links} == set(world[name].running)


@pytest.mark.parametrize("umask", [0, 0o077])
def test_the_modes_are_those_that_a_node_needs(tmp_path, umask):
    before = os.umask(umask)
    try:
        written(tmp_path / "out", "a.example.org,b")
    finally:
        os.umask(before)
    for path in (tmp_path / "out").glob("*/etc/**/*"):
        if not path.is_symlink() and "private" not in path.parts:
            wanted = 0o755 if path.is_dir() else 0o600 if path.suffix in (".key", ".token") else 0o644
            assert path.stat().st_mode & 0o777 == wanted, path
    assert (tmp_path / "out/a/etc/crsd/setup/private/pki").stat().st_mode & 0o777 == 0o700
    settings = load_settings(tmp_path / "out/b/etc/crsd/crsd.toml")
    assert (settings.node, settings.mqtt.brokers) == ("b", ("mqtts://a.example.org:8883",))


def test_a_later_run_keeps_the_keys_and_revokes_a_node_that_is_dropped(tmp_path):
    out = tmp_path / "out"
    written(out, "a,b,c")
    before = contents(out / "b")
    assert written(out, "a,b,c")["changed"] is False
    written(out, "a,b,c,d")
    assert [name for name, content in contents(out / "b").items() if content != before[name]] == [
        "etc/crsd/setup/roster.json"
    ]
    assert written(out, "a,c,d")["state"] == "refused"
    assert "crsd node remove b" in written(out, "a,c,d", "--yes")["warnings"][-1]
    serial = x509.load_pem_x509_certificate(before["etc/crsd/agent.crt"]).serial_number
    assert serial in [
        entry.serial_number for entry in x509.load_pem_x509_crl(contents(out)["a/etc/crsd/broker/crl.pem"])
    ]
    assert not list((out / "b").rglob("*.key"))
    assert written(out, "a,c,d")["changed"] is False


def test_the_shipped_configuration_keeps_its_comments(tmp_path):
    template = tmp_path / "crsd.toml"
    template.write_text((ROOT / "config/crsd.toml").read_text().replace('#mode = "advise"', 'mode = "rules"'))
    words = (tmp_path / "out", "a,b,c", "--brokers", 3, "--config", template)
    written(*words)
    file = tmp_path / "out/b/etc/crsd/crsd.toml"
    assert set(template.read_text().splitlines()) <= set(file.read_text().splitlines())
    assert (load_settings(file).balancer.mode, load_settings(file).leader.election) == ("rules", "etcd")
    assert written(*words)["changed"] is False
    roster = Roster.model_validate_json(file.with_name("setup").joinpath("roster.json").read_bytes())
    undone = without_setup(ConfigFile.read(file).with_keys({"node": None}), roster)
    assert undone.text.split() == template.read_text().split()


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ([], "needs --nodes"),
        (["--nodes", "10.0.0.1"], "needs each node's host name"),
        (["--nodes", "a.x,a.y"], "are both the node a"),
        (["--nodes", "a,../b"], "is not a host name"),
        (["--nodes", "leader-a"], "is an identity"),
    ],
)
def test_wrong_nodes_write_nothing(tmp_path, nodes, complaint):
    with pytest.raises(InputError, match=complaint):
        run("setup", "--output", tmp_path / "out", *nodes)
    assert not (tmp_path / "out").exists()
