"""Servers that answer, but not as we would like."""

import asyncio
import contextlib
import ssl

import pytest
import trustme

from crsd.model.errors import UnavailableError
from crsd.transport.credentials import Login
from crsd.transport.etcd import Etcd
from crsd.transport.mqtt import BrokerError, connect
from tests.support import settings


@contextlib.asynccontextmanager
async def listening(talk):
    async def serve(reader, writer):
        with contextlib.closing(writer):
            await talk(reader, writer)
            await reader.read(1)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


def test_a_refused_subscription_is_an_error():
    async def refuse(reader, writer):
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\x20\x02\x00\x00")
        subscription = await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\x90\x04" + subscription[:2] + b"\x01\x80")

    async def run():
        async with listening(refuse) as at, connect(f"mqtt://{at}", Login("n1"), ["a", "b"], print, 60):
            pass

    with pytest.raises(BrokerError, match="refuses a subscription to b"):
        asyncio.run(run())


async def ask_etcd(url, **tls):
    etcd = Etcd(settings(leader={"lease": "5m", "etcd": {"endpoints": [url], **tls}}))
    try:
        return await etcd.holder()
    finally:
        await etcd.close()


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (404, "404 page not found", "enable-grpc-gateway"),
        (400, '{\n"message": "etcdserver: user name is empty"}', "user name is empty"),
        (200, '{"error": {"message": "etcdserver: no leader"}}', "no leader"),
        (200, "7", "status 200: 7"),
    ],
)
def test_etcd_s_refusal_says_why(status, body, said):
    async def answer(reader, writer):
        await reader.readuntil(b"}")
        writer.write(f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())

    async def run():
        async with listening(answer) as at:
            await ask_etcd(f"http://{at}")

    with pytest.raises(UnavailableError, match=said):
        asyncio.run(run())


def test_a_member_that_wants_a_certificate_is_unavailable(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    context.verify_mode = ssl.CERT_REQUIRED

    async def demand(reader, writer):
        # asyncio's own TLS would close the connection without sending the alert.
        received, due = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = context.wrap_bio(received, due, server_side=True)
        while data := await reader.read(2**16):
            received.write(data)
            with contextlib.suppress(ssl.SSLError):
                tls.do_handshake()
            writer.write(due.read())

    async def run():
        async with listening(demand) as at:
            await ask_etcd(f"https://{at}", ca_file=str(tmp_path / "ca.crt"))

    with pytest.raises(UnavailableError, match="certificate required"):
        asyncio.run(run())
