"""Runs the demo's cluster, and watches it through the broker as any operator would."""

import asyncio
import contextlib
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tomli_w

from crsd.client.api import Client
from crsd.daemon.logs import configure_logging
from crsd.demo.broker import embedded_broker
from crsd.demo.cluster import INTERVAL_S, demo_cluster, demo_settings, showcase_settings
from crsd.demo.past import store_past
from crsd.demo.showcase import showcase
from crsd.demo.state import DemoState
from crsd.drivers.sim.builtin import builtin_cluster
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.schema import Credentials, LogSettings, MqttSettings, Settings
from crsd.transport.mqtt import quiet_leftovers

if TYPE_CHECKING:
    from crsd.demo.console import DemoConsole

LINGER_S = 15.0

Display = Callable[[DemoState], contextlib.AbstractContextManager[Callable[[], None]]]
"""Opens a display of the state, and gives what brings it up to date."""


@dataclass(frozen=True, slots=True)
class ShowcaseResult:
    """What `crsd demo --web --json` prints once it runs. `address` logs in, and `token` is for the API."""

    cluster: str
    address: str
    token: str
    config: str


async def run_demo(
    given: Settings, broker: str | None, duration_s: float, display: Display, *, has_console: bool, lingers: bool
) -> DemoState:
    """Run until the time is up or a signal comes. If it `lingers`, it also goes on while its console is open."""
    async with contextlib.AsyncExitStack() as resources:
        stop, settings = await _prepare(resources, given, broker)
        await resources.enter_async_context(demo_cluster(settings, builtin_cluster()))
        state = DemoState(settings.cluster, duration_s, _save_for_operator(settings))
        console = await resources.enter_async_context(_console(settings)) if has_console else None
        state.address = console.address if console else ""
        with display(state) as show:
            waits = [asyncio.create_task(_watch(settings, state, show)), asyncio.create_task(stop.wait())]
            done, pending = await asyncio.wait(waits, timeout=duration_s, return_when=asyncio.FIRST_COMPLETED)
            while not done and lingers and console and console.is_open:
                state.duration_s += LINGER_S
                done, pending = await asyncio.wait(waits, timeout=LINGER_S, return_when=asyncio.FIRST_COMPLETED)
            # The MQTT client can swallow a cancellation while it connects.
            while pending:
                for task in pending:
                    task.cancel()
                _, pending = await asyncio.wait(pending, timeout=1)
            for task in done:
                task.result()
            state.config_file = None
    if state.status is None and not stop.is_set():
        raise UnavailableError(state.error or "the demo ended before its leader was ready: give a longer --duration")
    return state


async def run_showcase(
    given: Settings, broker: str | None, duration_s: float | None, announce: Callable[[ShowcaseResult], None]
) -> None:
    """Serve the console of a cluster worth looking at, until a signal comes or the time is up."""
    async with contextlib.AsyncExitStack() as resources:
        stop, demo = await _prepare(resources, given, broker)
        cluster = showcase()
        settings = showcase_settings(demo, cluster)
        store_past(cluster, settings.state_dir, time.time())
        await resources.enter_async_context(demo_cluster(settings, cluster))
        console = await resources.enter_async_context(_console(settings))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(duration_s):
                await _until_ready(settings, len(cluster.nodes), stop)
                file = _save_for_operator(settings)
                announce(ShowcaseResult(settings.cluster, console.address, console.token, str(file)))
                await stop.wait()


async def _prepare(
    resources: contextlib.AsyncExitStack, given: Settings, broker: str | None
) -> tuple[asyncio.Event, Settings]:
    """What a signal sets, and the leader's settings. Of the `given` ones, only the balancer and credentials count."""
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)
    quiet_leftovers(loop)
    configure_logging(LogSettings(level="error"))
    if broker is None:
        mqtt = MqttSettings(brokers=(await resources.enter_async_context(embedded_broker()),))
    else:
        mqtt = _other_broker(given.mqtt, broker)
    folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="crsd-demo-")))
    return stop, demo_settings(folder, mqtt, given.balancer)


def _console(settings: Settings) -> "contextlib.AbstractAsyncContextManager[DemoConsole]":
    from crsd.demo.console import demo_console

    return demo_console(settings)


async def _until_ready(settings: Settings, nodes: int, stop: asyncio.Event) -> None:
    """So that the first page that anyone sees is whole."""
    async with Client(settings) as client:
        while not stop.is_set():
            with contextlib.suppress(UnavailableError):
                status = await client.status()
                if sum(node.state == "online" for node in status.nodes) == nodes:
                    return
            await asyncio.sleep(INTERVAL_S)


def _other_broker(given: MqttSettings, url: str) -> MqttSettings:
    # Simulated stats need no encryption, but a password does.
    anonymous = given.agent == given.leader == given.operator == Credentials()
    try:
        return MqttSettings.model_validate(
            dict(given, brokers=(url,), allow_plaintext=given.allow_plaintext or anonymous)
        )
    except ValueError:
        raise InputError("is not encrypted: use mqtts://, or set mqtt.allow_plaintext", place="--broker") from None


def _save_for_operator(settings: Settings) -> Path:
    """A configuration with which the other commands reach this cluster."""
    file = settings.state_dir.parent / "crsd.toml"
    tables = {"cluster": settings.cluster, "mqtt": settings.mqtt.model_dump(mode="json", exclude_none=True)}
    file.write_text(tomli_w.dumps(tables), "utf-8")
    return file


async def _watch(settings: Settings, state: DemoState, show: Callable[[], None]) -> None:
    began_s = time.monotonic()
    async with Client(settings) as client:
        while True:
            show()
            await asyncio.sleep(INTERVAL_S)
            try:
                status = await client.status()
                history = (await client.history()).migrations if status.ready else ()
                state.update(status, history, time.monotonic() - began_s)
            except UnavailableError as error:
                state.fail(str(error), time.monotonic() - began_s)
