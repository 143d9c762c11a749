"""The leader's key in etcd, through its JSON gateway."""

import base64
import math
import ssl
from typing import Any

import httpx

from crsd.actions import AskEtcd, EtcdGrant
from crsd.files.text import to_text
from crsd.model.errors import UnavailableError
from crsd.settings.schema import Settings
from crsd.transport.credentials import tls_context


def _encoded(text: str) -> str:
    return to_text(base64.b64encode(text.encode()))


def _answer(response: httpx.Response) -> dict[str, Any]:
    """Raises ValueError with the member's own words, which say more than its status does."""
    if response.status_code == httpx.codes.NOT_FOUND and not response.text.startswith("{"):
        raise ValueError("it has no JSON gateway: use etcd 3.4 or later, with enable-grpc-gateway")
    reply = response.json() if response.is_success else None
    if not isinstance(reply, dict) or "error" in reply:
        raise ValueError(f"status {response.status_code}: {' '.join(response.text[:200].split())}")
    return reply


class Etcd:
    """Stays with one member for as long as it answers, and then moves on to the next."""

    def __init__(self, settings: Settings) -> None:
        etcd = settings.leader.etcd
        verify: ssl.SSLContext | bool = True
        if any(url.startswith("https:") for url in etcd.endpoints):
            verify = tls_context(settings, "leader.etcd", etcd.ca_file, etcd.cert_file, etcd.key_file)
        self._endpoints = list(etcd.endpoints)
        self._key = _encoded(f"crsd/v1/{settings.cluster}/leader")
        # A frozen member must leave time to renew through another before the lease runs out.
        self._http = httpx.AsyncClient(verify=verify, timeout=settings.leader.lease / 6, trust_env=False)

    async def ask(self, call: AskEtcd) -> EtcdGrant | None:
        """The grant, or None if the key is not ours. Raises UnavailableError if etcd cannot say."""
        try:
            return await (self._acquire(call) if call.lease_id is None else self._renew(call.lease_id))
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise UnavailableError(f"the answer is not one of etcd 3.4 or later: {error!r}") from None

    async def holder(self) -> str | None:
        """Who holds the key, as a quorum of members sees it."""
        entry = await self._entry()
        return to_text(base64.b64decode(entry["value"])) if entry else None

    async def close(self) -> None:
        await self._http.aclose()

    async def _entry(self) -> Any:
        return next(iter((await self._post("kv/range", {"key": self._key})).get("kvs", [])), None)

    async def _acquire(self, call: AskEtcd) -> EtcdGrant | None:
        if await self._entry():
            return None
        lease_id = (await self._post("lease/grant", {"TTL": math.ceil(call.ttl_s)}))["ID"]
        absent = {"key": self._key, "target": "CREATE", "result": "EQUAL", "create_revision": 0}
        put = {"request_put": {"key": self._key, "value": _encoded(call.holder), "lease": lease_id}}
        await self._post("kv/txn", {"compare": [absent], "success": [put]})
        return await self._grant(int(lease_id))

    async def _renew(self, lease_id: int) -> EtcdGrant | None:
        alive = int((await self._post("lease/keepalive", {"ID": str(lease_id)}))["result"].get("TTL", 0)) > 0
        return await self._grant(lease_id) if alive else None

    async def _grant(self, lease_id: int) -> EtcdGrant | None:
        # This read needs a quorum, which a keepalive does not. It also settles a write whose answer was lost.
        entry = await self._entry()
        ours = entry and int(entry.get("lease", 0)) == lease_id
        return EtcdGrant(lease_id, int(entry["create_revision"])) if ours else None

    async def _post(self, path: str, body: dict[str, Any]) -> Any:
        failures = []
        for url in list(self._endpoints):
            try:
                return _answer(await self._http.post(f"{url}/v3/{path}", json=body))
            # httpx lets an SSLError through when a member refuses our certificate after a TLS 1.3 handshake.
            except (httpx.HTTPError, ssl.SSLError, ValueError) as error:
                failures.append(f"{url}: {str(error).partition(chr(10))[0] or type(error).__name__}")
            self._endpoints.sort(key=url.__eq__)
        raise UnavailableError("; ".join(sorted(failures)))
