"""Brokers that are not Mosquitto. tests/system/test_doctor.py has the rest."""

import asyncio
import socket

from crsd.demo.broker import embedded_broker
from crsd.doctor import broker, session
from crsd.transport.credentials import Login
from tests.support import settings

LOGINS = {"operator": Login("operator-alice")}


def findings(url):
    return [(f.check, f.level, f.detail) for f in broker.check(url, settings(mqtt={"brokers": [url]}), LOGINS)]


def test_a_broker_without_mqtt_5_is_usable_but_its_access_list_is_unknown():
    async def examine():
        async with embedded_broker() as url:
            return await asyncio.to_thread(findings, url)

    found = asyncio.run(examine())
    assert [finding[:2] for finding in found] == [("broker", "ok"), ("TLS", "ok"), ("access list", "warning")]
    assert "lacks MQTT 5" in found[-1][2]


def test_a_broker_that_accepts_and_then_says_nothing(monkeypatch):
    monkeypatch.setattr(session, "ANSWER_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"mqtt://127.0.0.1:{server.getsockname()[1]}"
        assert findings(url) == [("broker", "error", f"{url} cannot be reached: it does not answer")]
