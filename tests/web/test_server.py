"""TLS, and the configurations with which `crsd web` does not start."""

import ssl

import httpx
import pytest
import trustme

from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.doubts import InputWarning
from crsd.web import server
from crsd.web.logins.tokens import read_tokens
from crsd.web.tls import load_certificate
from tests.support import crsd, settings, wait_for
from tests.web.served import OPERATOR, log_in, served, token_tables


def issue(stem, *names):
    """Writes STEM.pem and STEM.key, and gives what trusts them."""
    authority = trustme.CA()
    certificate = authority.issue_cert(*names)
    certificate.private_key_pem.write_to_path(stem.with_suffix(".key"))
    certificate.cert_chain_pems[0].write_to_path(stem.with_suffix(".pem"))
    return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())


def test_it_serves_tls_under_its_certificates_names_and_takes_up_a_renewal(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "CERTIFICATE_EVERY_S", 0.05)
    trust = issue(tmp_path / "web", "127.0.0.1", "*.lab.test")
    files = {"cert_file": str(tmp_path / "web.pem"), "key_file": str(tmp_path / "web.key")}
    with served(tmp_path, trust, web=files) as client:
        assert "Secure" in log_in(client, token=OPERATOR).headers["set-cookie"]
        hosts = ("pve1.lab.test:9743", "a.pve1.lab.test")
        assert [client.get("/login", headers={"Host": host}).status_code for host in hosts] == [200, 400]
        renewed = issue(tmp_path / "web", "127.0.0.1")

        def is_renewed():
            try:
                return httpx.get(client.base_url.join("/login"), verify=renewed, trust_env=False).is_success
            except httpx.ConnectError:
                return False

        wait_for(is_renewed, "the new certificate")


@pytest.mark.parametrize("folder", ["local", "nodes"])
def test_on_proxmox_it_takes_the_certificate_that_the_node_serves(tmp_path, folder):
    (tmp_path / folder).mkdir()
    given = settings(agent={"proxmox": {"root": tmp_path}})
    issue(tmp_path / folder / "pve-ssl", "pve1", "10.0.0.1")
    assert load_certificate(given, "0.0.0.0").names == {"pve1", "10.0.0.1"}
    issue(tmp_path / folder / "pveproxy-ssl", "pve1.example.org")
    assert load_certificate(given, "0.0.0.0").names == {"pve1.example.org"}
    assert load_certificate(given, "127.0.0.1") is None


def test_a_start_that_would_be_unsafe_or_useless_is_refused(tmp_path):
    issue(tmp_path / "one", "a"), issue(tmp_path / "other", "a")
    for web, cause in (
        ({"listen": "0.0.0.0:0"}, "web.listen: .* needs TLS"),
        ({"listen": ""}, "nothing to serve"),
        ({"tokens": []}, "nobody could log in"),
        ({"tokens": [{"name": "a", "token_file": str(tmp_path / "absent")}]}, "absent"),
        (
            {"cert_file": str(tmp_path / "one.pem"), "key_file": str(tmp_path / "other.key")},
            "web.cert_file: this is not",
        ),
    ):
        with pytest.raises(InputError, match=cause), served(tmp_path, web=web):
            pass
    with served(tmp_path) as first, pytest.raises(UnavailableError, match=r"cannot listen on 127\.0\.0\.1"):
        served(tmp_path, web={"listen": first.base_url.netloc.decode()}).__enter__()


def test_bad_tokens_are_named_and_not_repeated(tmp_path):
    given = settings(web={"tokens": token_tables(tmp_path)})
    for text, cause in (("\n", "must hold one token"), ("two words", "must hold one token"), (OPERATOR, "'ansible'")):
        (tmp_path / "viewer.token").write_text(text)
        with pytest.raises(InputError, match=f"viewer.token: .*{cause}") as refusal:
            read_tokens(given)
        assert OPERATOR not in str(refusal.value)
    (tmp_path / "viewer.token").write_text("short")
    with pytest.warns(InputWarning, match="can be guessed"):
        assert len(read_tokens(given)) == 2


def test_the_command_ends_with_status_2_on_a_bad_file(tmp_path):
    (tmp_path / "crsd.toml").write_text('[agent]\ndriver = "sim"\n')
    done = crsd("web", "--config", tmp_path / "crsd.toml")
    assert (done.returncode, done.stderr.count("\n"), "[[web.tokens]]" in done.stderr) == (2, 1, True)
