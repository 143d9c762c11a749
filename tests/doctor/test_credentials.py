from datetime import UTC, datetime, timedelta

import pytest
import trustme

from crsd.doctor.credentials import check, held_here
from tests.support import settings


@pytest.fixture
def found(tmp_path):
    """What is found about an agent's certificate, where the configuration also names a leader's that is absent."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")

    def examine(name="n1", days=(-1, 365), key_mode=0o600):
        start, end = (datetime.now(UTC) + timedelta(days=offset) for offset in days)
        cert = authority.issue_cert(name, common_name=name, not_before=start, not_after=end)
        cert.cert_chain_pems[0].write_to_path(tmp_path / "agent.crt")
        if key_mode:
            cert.private_key_pem.write_to_path(tmp_path / "agent.key")
            (tmp_path / "agent.key").chmod(key_mode)
        files = {
            k: {"cert_file": f"{tmp_path}/{k}.crt", "key_file": f"{tmp_path}/{k}.key"} for k in ("agent", "leader")
        }
        own = settings(
            node="n1", mqtt={"brokers": ["mqtts://unused.invalid"], "ca_file": f"{tmp_path}/ca.crt", **files}
        )
        assert held_here(own) == ["agent"]
        return [f"{finding.level}: {finding.detail}" for finding in check(own, ["agent"]) if finding.level != "ok"]

    return examine


def test_identities_that_belong_elsewhere_are_no_fault(found):
    assert found() == []


@pytest.mark.parametrize(
    ("flaw", "level", "text"),
    [
        ({"days": (-9, -1)}, "error", "expired on"),
        ({"days": (1, 9)}, "error", "is not valid before"),
        ({"days": (-1, 10)}, "warning", "expires in 10 days"),
        ({"name": "n2"}, "error", "these credentials are for 'n2'"),
        ({"key_mode": None}, "error", "agent.key"),
        ({"key_mode": 0o644}, "warning", "anyone may read"),
    ],
)
def test_a_flawed_certificate(found, flaw, level, text):
    (finding,) = found(**flaw)
    assert finding.startswith(level)
    assert text in finding


def test_a_machine_with_no_credentials_at_all(tmp_path):
    own = settings(mqtt={"agent": {"password_file": f"{tmp_path}/absent"}})
    assert held_here(own) == []
    assert [finding.check for finding in check(own, []) if finding.level == "error"] == ["broker"]
