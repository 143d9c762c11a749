"""The token, TLS and each way in which a request fails."""

import socket
import ssl
from urllib.parse import urlsplit

import pytest

from crsd.drivers.proxmox import access
from crsd.drivers.proxmox.access import ApiToken, token_path
from crsd.drivers.proxmox.api import Api, ApiError, TlsError
from crsd.model.errors import InputError
from tests.drivers.proxmox.fake.certificates import certificate
from tests.drivers.proxmox.fake.proxmox import SECRET
from tests.drivers.proxmox.helpers import both_versions, settings_for
from tests.support import free_port, settings

WRITTEN = f"crsd@pve!agent={SECRET}"


@pytest.fixture
def api(fake):
    api = Api.of_agent(settings_for(fake))
    yield api
    api.close()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("written", [WRITTEN, f" PVEAPIToken={WRITTEN}\r\n", f"'{WRITTEN}'\n"])
def test_a_token_as_people_save_it(tmp_path, written, encoding):
    (tmp_path / "token").write_text(written, encoding)
    token = ApiToken.read(tmp_path / "token")
    assert (token.id, token.secret) == ("crsd@pve!agent", SECRET)
    assert SECRET not in repr(token)


@pytest.mark.parametrize("written", ["", SECRET, f"crsd@pve={SECRET}", f"{WRITTEN}\nmore", f"crsd@pve!agent {SECRET}"])
def test_a_bad_token_is_not_repeated(written):
    with pytest.raises(InputError, match="USER@REALM!ID=SECRET") as error:
        ApiToken.parse(written, "token")
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("name", [WRITTEN, SECRET])
def test_a_token_given_in_place_of_its_file_is_not_repeated(tmp_path, name):
    with pytest.raises(InputError, match="put the token in a file") as error:
        ApiToken.read(tmp_path / name)
    assert SECRET not in str(error.value)


def test_a_relative_token_file_is_a_systemd_credential_or_beside_the_configuration(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "CONFIG_DIRECTORY", tmp_path / "etc")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    for name, content in {"proxmox-token": WRITTEN, "pve1.token": WRITTEN, "blank": "\n"}.items():
        (tmp_path / name).write_text(content)

    def path_for(**proxmox):
        return token_path(settings(node="pve1", agent={"proxmox": proxmox}))

    assert path_for() == tmp_path / "proxmox-token"
    assert path_for(token_file="{node}.token") == tmp_path / "pve1.token"
    assert path_for(token_file="blank") == tmp_path / "etc/blank"
    assert path_for(token_file="other") == tmp_path / "etc/other"
    assert path_for(token_file=str(tmp_path / "a/b")) == tmp_path / "a/b"


def test_a_new_token_is_picked_up(fake, api):
    api.get("/version")
    fake.secret = "new-secret"
    fake.token_file.write_text("crsd@pve!agent=new-secret")
    with pytest.raises(ApiError, match="rejects the token"):
        api.get("/version")
    assert api.get("/version")["release"] == "9.2"


def test_the_token_is_never_sent_unencrypted(fake):
    with pytest.raises(InputError, match="unencrypted"):
        Api.of_agent(settings_for(fake, url=fake.url("pve1").replace("https", "http")))


def test_an_old_cluster_ca_is_accepted_although_the_strict_flag_refuses_it(fake, api):
    strict = ssl.create_default_context(cadata=fake.ca.pem)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with socket.create_connection(("127.0.0.1", urlsplit(fake.url("pve1")).port)) as plain, pytest.raises(ssl.SSLError):
        strict.wrap_socket(plain, server_hostname="localhost")
    assert api.get("/version")["release"] == "9.2"


@pytest.mark.parametrize("fault", ["issuer", "name"])
def test_a_wrong_certificate_is_sent_nothing(fake, api, fault):
    issuer = certificate("another CA") if fault == "issuer" else fake.ca
    fake.serve_certificate("pve1", certificate("pve1", issuer, loopback=fault != "name"))
    with pytest.raises(TlsError, match="is not trusted") as error:
        api.post("/nodes/pve1/qemu/100/migrate", {"target": "pve2"})
    assert (fake.requests, error.value.may_have_run) == ([], False)


def test_a_custom_certificate_is_pinned_and_its_renewal_picked_up(fake, api):
    public_ca = certificate("a public CA")
    own, renewed = certificate("pve1.example.org", public_ca), certificate("pve1.example.org", public_ca)
    (custom := fake.root("pve1") / "local/pveproxy-ssl.pem").parent.mkdir()
    custom.write_text(own.pem + public_ca.pem)
    fake.serve_certificate("pve1", own)
    assert api.get("/version")
    api.close()
    fake.serve_certificate("pve1", renewed)
    with pytest.raises(TlsError):
        api.get("/version")
    custom.write_text(renewed.pem + public_ca.pem)
    assert api.get("/version")


def test_a_ca_file_replaces_the_cluster_ca(fake, tmp_path):
    own_ca = certificate("our CA")
    (tmp_path / "ca.pem").write_text(own_ca.pem)
    api = Api.of_agent(settings_for(fake, ca_file=str(tmp_path / "ca.pem")))
    with pytest.raises(TlsError):
        api.get("/version")
    fake.serve_certificate("pve1", certificate("pve1", own_ca, loopback=True))
    assert api.get("/version")
    api.close()
    (tmp_path / "ca.pem").write_text("no certificate")
    with pytest.raises(ApiError, match=r"ca\.pem: this file holds no valid certificate"):
        api.get("/version")


@both_versions
def test_each_status_has_its_message(fake, api):
    for status, reason, body, words, may_have_run in [
        (401, "invalid token value!", None, "wrong, expired or removed (401 invalid token value!)", False),
        (403, "Permission check failed (/, Sys.Audit)", None, "lacks a privilege (403 Permission check", False),
        (500, "VM is locked (backup)", None, "Proxmox refuses (500 VM is locked (backup))", False),
        (500, "first", b'{"message": "first\\nsecond \\u001b[2J\\n"}', "(500 first second \\x1b[2J)", False),
        (500, f"bad {SECRET}", b"\xff<html>", "(500 bad [secret])", False),
        (501, "not implemented", b"[]", "this version of Proxmox does not know", False),
        (595, "No route to host", None, "cannot connect to the node (595 No route to host)", False),
        (596, "Connection timed out", None, "waited 30 s in vain", True),
        (200, "OK", b"<html>", "does not answer like Proxmox", True),
        (302, "Found", b"", "does not answer like Proxmox", True),
        (0, "", None, "no reply", True),
    ]:
        fake.trap("/version", status, reason, body=body, times=1)
        with pytest.raises(ApiError) as error:
            api.get("/version")
        assert words in str(error.value)
        assert (error.value.status, error.value.may_have_run) == (status, may_have_run)


def test_a_refused_connection(fake):
    with pytest.raises(ApiError, match="cannot connect to") as error:
        Api.of_agent(settings_for(fake, url=f"https://127.0.0.1:{free_port()}")).get("/version")
    assert not error.value.may_have_run


@pytest.mark.parametrize(
    ("version", "form", "fault"),
    [
        ("8.4", {"with-conntrack-state": 1}, "with-conntrack-state: property is not defined"),
        ("9.2", {"bwlimit": "1.5"}, "bwlimit: type check"),
        ("9.2", {"bwlimit": -1}, "bwlimit: value is below"),
        ("9.2", {"target": "a b"}, "target: invalid format"),
    ],
)
def test_the_fake_rejects_what_the_schema_does(fake, api, form, fault):
    with pytest.raises(ApiError, match=f"rejects a parameter .*{fault}"):
        api.post("/nodes/pve1/qemu/100/migrate", {"target": "pve2"} | form)
    assert fake.rejected.pop()


def test_a_long_list_is_read_row_by_row(fake):
    for vmid in range(100, 900):
        fake.add(f"vm:{vmid}", "pve1", name='a "],{ name')
    api, seen = Api.of_agent(settings_for(fake)), []
    api.scan("/cluster/resources", seen.append, type="vm")
    assert [row["vmid"] for row in seen] == list(range(100, 900))
    api.scan("/pools", seen.append)
    assert len(seen) == 800
    fake.trap("GET", 200, "OK", body=b'{"data":[{"vmid":1},{"vm')
    with pytest.raises(ApiError, match="no list"):
        api.scan("/pools", seen.append)
    api.close()
