"""Addresses in the configuration: brokers, HTTP servers and where to listen."""

import ipaddress
from typing import Annotated, NamedTuple
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator


class Broker(NamedTuple):
    host: str
    port: int
    tls: bool


def _split(url: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    if "@" in url:
        raise ValueError("an address must not hold a user or password: give those in their own settings")
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in schemes and parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f'{url!r} is not a valid address: write it like "{example}"')
    return parts


def parse_broker(url: str) -> Broker:
    """The host and port in 'mqtt://host:1883' or 'mqtts://host'."""
    parts = _split(url, ("mqtt", "mqtts"), "mqtts://broker.example.org:8883")
    tls = parts.scheme == "mqtts"
    return Broker(parts.hostname or "", parts.port or (8883 if tls else 1883), tls)


def parse_listen(address: str) -> tuple[str, int] | None:
    """The host and port in '127.0.0.1:9741' or '[::]:9741'; None for '', which turns listening off."""
    if not address:
        return None
    host, _, port = address.strip().rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise ValueError(f'{address!r} is not a host and port: write it like "127.0.0.1:9741", or "" for none')
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    """Whether traffic to this host stays on the machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _broker_url(url: str) -> str:
    parse_broker(url)
    return url


def _http_url(url: str) -> str:
    return _split(url, ("http", "https"), "https://host.example.org:8006").geturl().rstrip("/")


def _listen_address(address: str) -> str:
    parse_listen(address)
    return address


BrokerUrl = Annotated[str, AfterValidator(_broker_url)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
ListenAddress = Annotated[str, AfterValidator(_listen_address)]
