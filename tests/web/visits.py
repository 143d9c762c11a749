"""Visits a demo's console without a browser."""

import contextlib
import re

import httpx

from tests.support import wait_for


@contextlib.contextmanager
def opened(address):
    """A client that the printed address has logged in."""
    with httpx.Client(base_url=address.partition("/login")[0], trust_env=False, timeout=60) as console:
        assert console.get(address).status_code == 303
        yield console


def whole(console, path):
    """The page, once the leader has answered all that it shows."""
    return wait_for(lambda: "data-pending" not in (text := console.get(path).raise_for_status().text) and text, path)


def assert_serves_itself(console):
    """Each page of the menu is there, with all that it loads, and it names no other host."""
    menu = re.findall(r'href="([^"]+)"', whole(console, "/").partition("<nav")[2].partition("</nav>")[0])
    links = {link for path in menu for link in re.findall(r'(?:href|src)="([^"]+)"', whole(console, path))}
    assert (len(menu), [link for link in links if not re.match("#|/(?!/)", link)]) == (8, [])
    assets = [console.get(link).raise_for_status() for link in links if link.startswith("/static/")]
    assert {asset.url.path.rpartition(".")[2] for asset in assets} == {"css", "js", "svg"}
