"""Runs `crsd demo --web`, and saves a picture of its overview. See `make console-png`."""

import json
import subprocess
import sys

from playwright.sync_api import sync_playwright

from tests.web.chromium import launch_options

WIDTH, HEIGHT = 1180, 552


def take(address: str, file: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(**launch_options())
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        page.goto(address)
        page.get_by_role("link", name="Review the advice").wait_for(timeout=120_000)
        page.wait_for_selector("#live:not([data-pending])")
        page.screenshot(path=file)


if __name__ == "__main__":
    with subprocess.Popen([sys.executable, "-m", "crsd", "demo", "--web", "--json"], stdout=subprocess.PIPE) as demo:
        try:
            assert demo.stdout
            take(json.loads(demo.stdout.readline())["address"], sys.argv[1])
        finally:
            demo.terminate()
