"""The machine's own Chromium, for Playwright. It calls no other host by itself."""

import shutil


def launch_options():
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    return {"executable_path": shutil.which("chromium"), "args": quiet}
