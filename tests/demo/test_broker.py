import asyncio

from crsd.demo.broker import embedded_broker
from crsd.transport.credentials import Login
from crsd.transport.mqtt import connect


def test_clients_that_come_at_once_get_in_and_hear_only_what_they_asked_for():
    async def listen(url, *filters):
        topics, echo = [], asyncio.Event()

        def deliver(topic, payload, retained):
            topics.append(topic) if retained else echo.set()

        async with connect(url, Login("test"), filters, deliver, 20) as connection:
            connection.publish(filters[0], b"echo", 1)
            await echo.wait()
        return topics

    async def main():
        async with embedded_broker() as url:
            kept = asyncio.Event()
            async with connect(url, Login("test"), ["kept"], lambda *_: kept.set()) as keeper:
                keeper.publish("kept", b"1", 1, retain=True)
                await kept.wait()
                crowd = await asyncio.gather(*(listen(url, f"own/{number}") for number in range(30)))
                return url, crowd, await listen(url, "own/last", "kept")

    url, crowd, last = asyncio.run(main())
    assert url.startswith("mqtt://127.0.0.1:")
    assert (crowd, last) == ([[]] * 30, ["kept"])
