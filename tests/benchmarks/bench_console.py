"""How soon the console's pages are there in Chromium, and what open consoles cost the leader.

One real leader with a week of history is fed made-up nodes through real Mosquitto. The argument is their number.
"""

import asyncio
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import httpx
from playwright.async_api import async_playwright

from crsd.daemon.store import Store
from crsd.transport.credentials import Login
from crsd.transport.mqtt import connect, quiet_leftovers
from tests.benchmarks.bench_leader import GUESTS_PER_NODE, Nodes, cpu_seconds, peak_mib, until
from tests.support import CRSD
from tests.system.processes import Process
from tests.system.site import Site, write_toml
from tests.web.chromium import launch_options
from tests.web.served import OPERATOR, bearer, token_tables

PAGES = ("/", "/advice", "/nodes/n1", "/guests?find=web7", "/guests/vm:1-1", "/history", "/maintenance", "/capacity")
PAGES += ("/settings",)
REPEAT_S = 2
"""As in the console's script."""
MEASURE_S = 60


@contextlib.asynccontextmanager
async def installation(count):
    """Gives the leader, the console, its address, and the broker's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site, nodes = Site(folder), Nodes(count)
        web = Process("web", folder, [*CRSD, "web", "--config", folder / "web.toml"])
        try:
            url, port = site.broker().start().url, web.reserve_port()
            balancer = {"interval": "10s", "steady": {"hold": "0s"}}
            site.configure(agent={"interval": "10s"}, leader={"lease": "15s"}, balancer=balancer)
            leader = site.leader("a")
            Store(leader.state_dir / "history.db").save(nodes.week().dump())
            leader.start()
            own = {"listen": f"127.0.0.1:{port}", "tokens": token_tables(folder)}
            tables = {"cluster": "test", "mqtt": {"brokers": [url]}, "agent": {"driver": "sim"}, "web": own}
            write_toml(folder / "web.toml", tables)
            web.start()
            feeding = asyncio.create_task(nodes.feed(url))
            await asyncio.to_thread(until, lambda: leader.events("would move") and "web listening" in web.log)
            yield leader, web, f"http://127.0.0.1:{port}", url
            feeding.cancel()
        finally:
            web.close()
            with contextlib.redirect_stdout(io.StringIO()):
                site.close()


async def time_pages(address):
    print("| Page | First visit: shown | complete | Next visit |\n" + "|---" * 4 + "|")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(**launch_options())
        page = await browser.new_page(base_url=address, extra_http_headers=bearer(OPERATOR))
        await page.goto("/login")

        async def visit(path):
            await page.goto(path)
            shown_ms = await page.evaluate("performance.getEntriesByType('navigation')[0].domComplete")
            if not await page.locator("[data-pending]").count():
                return shown_ms / 1000, shown_ms / 1000
            await page.wait_for_selector("[data-pending]", state="detached", timeout=0)
            return shown_ms / 1000, await page.evaluate("performance.now()") / 1000

        for path in PAGES:
            shown_s, complete_s = await visit(path)
            print(f"| `{path}` | {shown_s:.2f} s | {complete_s:.2f} s | {(await visit(path))[1]:.2f} s |", flush=True)


async def cost(paths, leader, web, address, url):
    """Each console has its page open already, and repeats it as the script does, out of step with the others."""
    asked = []
    async with httpx.AsyncClient(base_url=address, headers=bearer(OPERATOR), trust_env=False, timeout=60) as client:

        async def console(number, path):
            await asyncio.sleep(number * REPEAT_S / len(paths))
            while True:
                (await client.get(path, headers={"crsd-repeat": "1"})).raise_for_status()
                await asyncio.sleep(REPEAT_S)

        for path in dict.fromkeys(paths):
            while "data-pending" in (await client.get(path)).text:
                pass
        topics = ["crsd/v1/test/operator/+/request"]
        async with connect(url, Login("bench"), topics, lambda _topic, payload, _retained: asked.append(payload)):
            before = cpu_seconds(leader), cpu_seconds(web)
            consoles = [asyncio.create_task(console(*one)) for one in enumerate(paths)]
            await asyncio.sleep(MEASURE_S)
            shares = [(cpu_seconds(one) - old) / MEASURE_S for one, old in zip((leader, web), before, strict=True)]
            assert not any(task.done() for task in consoles), "a console has failed"
            for task in consoles:
                task.cancel()
    return f"{len(asked)} | {shares[0]:.1%} | {shares[1]:.1%} | {peak_mib(web):.0f} MiB"


async def measure(count):
    quiet_leftovers(asyncio.get_running_loop())
    async with installation(count) as (leader, web, address, url):
        print(f"{count:,} nodes and {count * GUESTS_PER_NODE:,} guests\n")
        await time_pages(address)
        print("\n| Open consoles | Requests in a minute | The leader's CPU | The console's | Its peak memory |")
        print("|---" * 5 + "|")
        mixed = [*PAGES, *(f"/guests/vm:{number}-2" for number in range(20))]
        for name, paths in {
            "None": [],
            "1, on the overview": ["/"],
            "20, on the overview": ["/"] * 20,
            "20, each on another page": mixed[:20],
        }.items():
            print(f"| {name} | {await cost(paths, leader, web, address, url)} |", flush=True)


if __name__ == "__main__":
    asyncio.run(measure(int(sys.argv[1]) if sys.argv[1:] else 200))
