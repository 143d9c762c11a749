import subprocess
import sys

import pytest
import trustme

from crsd.model.errors import InputError
from crsd.transport.credentials import login_for
from tests.support import settings


def with_certificate(folder, kind, name):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("x.invalid", common_name=name).private_key_and_cert_chain_pem.write_to_path(folder / "n1.pem")
    own = {"cert_file": str(folder / "{node}.pem")}
    return settings(node="n1", mqtt={"brokers": ["mqtts://localhost:1"], "ca_file": str(folder / "ca.pem"), kind: own})


@pytest.mark.parametrize(("kind", "name"), [("agent", "n1"), ("leader", "leader-n1"), ("operator", "operator-ann")])
def test_the_certificate_names_the_identity(tmp_path, kind, name):
    assert login_for(with_certificate(tmp_path, kind, name), kind).identity == name


def test_a_certificate_for_someone_else_is_an_error_since_the_broker_would_deny_in_silence(tmp_path):
    with pytest.raises(InputError, match=r"n1\.pem: mqtt\.leader: .*'n1'.*'leader-n1'"):
        login_for(with_certificate(tmp_path, "leader", "n1"), "leader")


@pytest.mark.parametrize("file", ["ca.pem", "n1.pem"])
def test_a_file_that_is_no_certificate_is_named(tmp_path, file):
    own = with_certificate(tmp_path, "agent", "n1")
    (tmp_path / file).write_text("hello")
    with pytest.raises(InputError, match=f"{file}.*PEM"):
        login_for(own, "agent")


def test_a_password_comes_from_systemd_and_is_never_shown(tmp_path, monkeypatch):
    (tmp_path / "password").write_bytes(b"s3cret\r\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    login = login_for(settings(node="n1", mqtt={"agent": {"password_file": "password"}}), "agent")
    assert (login.username, login.password) == ("n1", "s3cret")
    assert "s3cret" not in repr(login)


def test_a_daemon_learns_its_identity_without_loading_cryptography(tmp_path):
    with_certificate(tmp_path, "agent", "n1")
    script = f"""
import sys, crsd, crsd.cli.main, crsd.daemon.agent
from crsd.transport.credentials import login_for
mqtt = dict(brokers=["mqtts://localhost:1"], ca_file="{tmp_path}/ca.pem", agent=dict(cert_file="{tmp_path}/n1.pem"))
print(login_for(crsd.parse_settings(dict(node="n1", mqtt=mqtt)), "agent").username, "cryptography" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "n1 False\n"
