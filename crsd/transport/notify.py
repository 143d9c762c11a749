"""Sends a notification. Apprise runs in a process of its own, which can be ended and gives its memory back."""

import json
import subprocess
from pathlib import Path

from crsd.files.documents import read_text
from crsd.model.errors import InputError
from crsd.model.words.units import show_duration
from crsd.settings.notify import Endpoint, apprise_url
from crsd.settings.schema import Settings
from crsd.transport.credentials import script_command, secret_path

DELIVERY_S = 60.0


def send(settings: Settings, endpoint: Endpoint, level: str, title: str, body: str) -> str:
    """Blocks, and says why the message was not delivered, if it was not. That never holds a part of the URL."""
    command = script_command(Path(__file__).with_name("apprise_call.py"))
    try:
        call = json.dumps({"url": _url(settings, endpoint), "level": level, "title": title, "body": body})
        done = subprocess.run(
            command, input=f"{call}\n", capture_output=True, text=True, check=True, timeout=DELIVERY_S
        )
    except InputError as error:
        return str(error)
    except subprocess.TimeoutExpired:
        return f"it did not answer within {show_duration(DELIVERY_S)}"
    except subprocess.CalledProcessError as error:
        return f"Apprise ended with status {error.returncode}"
    except OSError as error:
        return f"Apprise cannot be started: {error.strerror}"
    return done.stdout.strip()


def check_url(settings: Settings, endpoint: Endpoint) -> str:
    """Why Apprise could not use the endpoint's URL, if it could not. Nothing is sent."""
    return send(settings, endpoint, "", "", "")


def _url(settings: Settings, endpoint: Endpoint) -> str:
    if endpoint.url:
        return endpoint.url.get_secret_value()
    path = secret_path(endpoint.url_file or "", settings)
    lines = [line for line in read_text(path).splitlines() if not line.lstrip().startswith("#")]
    try:
        return apprise_url("\n".join(lines).strip().strip("\"'"))
    except ValueError as error:
        raise InputError(str(error), file=path) from None
