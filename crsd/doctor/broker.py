"""One broker: whether it can be reached and trusted, whom it lets in, and whether it carries a heartbeat."""

import contextlib
import re
import socket
import ssl
from collections.abc import Generator, Iterator

from paho.mqtt.client import topic_matches_sub

from crsd.doctor import access
from crsd.doctor.credentials import Logins, validity
from crsd.doctor.session import Session, SessionError, SilenceError
from crsd.model.hypervisor import Finding
from crsd.model.words.units import show_duration
from crsd.protocol.timing import Timing
from crsd.protocol.topics import Topics
from crsd.settings.addresses import Broker, is_loopback, parse_broker
from crsd.settings.schema import Settings
from crsd.transport.credentials import Kind, Login, tls_context

NO_LEADER_FIX = (
    "systemctl enable --now crsd-leader  # on two or three nodes; an election takes a lease\n"
    "if one runs: `crsd doctor` there, and check that `cluster` is the same everywhere"
)
SHORTEST_WAIT_S = 3.0
_WRONG_NAME = (62, 64)
"""OpenSSL's codes for a certificate that is for another host name or address."""


def check(url: str, settings: Settings, logins: Logins) -> Generator[Finding, None, bool]:
    """Returns whether it is worth asking the leader for its status here."""
    broker = parse_broker(url)
    sessions = dict[Kind, Session]()
    with contextlib.ExitStack() as stack:
        for kind, login in logins.items():
            try:
                sessions[kind] = stack.enter_context(contextlib.closing(_open(broker, login)))
            except (SessionError, OSError) as error:
                if not _is_refusal(error):
                    yield _unreachable(url, broker, error)
                    return False
                yield _refused(url, broker, kind, login, _plain(error))
        if not sessions:
            return False
        names = ", ".join(dict.fromkeys(session.login.username or "anyone" for session in sessions.values()))
        yield Finding("broker", "ok", f"{url} lets in {names}")
        yield _encryption(url, broker, next(iter(sessions.values())))
        if all(session.login.username for session in sessions.values()):
            yield from _strangers(url, broker, settings)
        try:
            yield from access.check(url, settings, sessions)
            listener = sessions.get("agent") or sessions.get("leader")
            led = (yield from _heartbeat(url, settings, listener)) if listener else True
        except SessionError as error:
            yield Finding("access list", "warning", f"not checked, as {url} broke off: {error}", "see the broker's log")
            led = True
    return led and "operator" in sessions


def _open(broker: Broker, login: Login) -> Session:
    try:
        return Session(broker, login)
    except SessionError:
        # The daemons need no more than this.
        return Session(broker, login, mqtt5=False)


def _is_refusal(error: Exception) -> bool:
    """Whether the fault is one identity's, so that the others are worth a try."""
    if isinstance(error, ssl.SSLError):
        # Before TLS 1.3, the broker's verdict on our own certificate is part of the handshake.
        return "ALERT" in (error.reason or "")
    return not isinstance(error, SilenceError | OSError)


def _plain(error: Exception) -> str:
    """An error's text without its number and its place in Python's source."""
    return re.sub(r"\[[^]]*\] |_ssl\.c:\d+: | \(_ssl\.c:\d+\)", "", str(error))


def _unreachable(url: str, broker: Broker, error: Exception) -> Finding:
    if isinstance(error, ssl.SSLCertVerificationError):
        fix = "set mqtt.ca_file to the authority of the broker's certificate; if that has expired, renew it"
        if error.verify_code in _WRONG_NAME:
            fix = f"name the broker as its certificate does, or make a new one: crsd-certs broker {broker.host}"
        return Finding("TLS", "error", f"{url} cannot be trusted: {error.verify_message}", fix)
    if broker.tls and isinstance(error, ssl.SSLError | ConnectionResetError):
        fix = "check the port in mqtt.brokers, and that the broker's listener has certfile and keyfile"
        return Finding("TLS", "error", f"{url} does not speak TLS: {_plain(error)}", fix)
    fix = f"check mqtt.brokers, `systemctl status mosquitto` on {broker.host}, and that port {broker.port} is open"
    if isinstance(error, socket.gaierror):
        fix = f"correct mqtt.brokers, or add {broker.host} to DNS or /etc/hosts"
    return Finding("broker", "error", f"{url} cannot be reached: {_plain(error)}", fix)


def _refused(url: str, broker: Broker, kind: Kind, login: Login, why: str) -> Finding:
    if "authorized" in why or "password" in why:
        fix = f"correct [mqtt.{kind}], or on the broker: mosquitto_passwd FILE {login.identity}"
    elif broker.tls:
        fix = f"[mqtt.{kind}] needs a certificate from the broker's own authority, neither expired nor revoked"
    else:
        fix = "if that port is for TLS, write mqtts:// in mqtt.brokers"
    return Finding("broker", "error", f"{url} does not let in {login.identity}: {why}", fix)


def _encryption(url: str, broker: Broker, session: Session) -> Finding:
    if session.certificate:
        start, end = (ssl.cert_time_to_seconds(session.certificate[key]) for key in ("notBefore", "notAfter"))
        return validity("TLS", f"the certificate of {url}", (start, end), f"crsd-certs broker {broker.host}")
    if broker.tls or is_loopback(broker.host):
        return Finding("TLS", "ok", f"{url} is verified" if broker.tls else f"not needed, as {url} is on this machine")
    detail = f"{url} is not encrypted, so anyone on the network can read passwords and forge commands"
    return Finding("TLS", "warning", detail, "use mqtts://, and remove mqtt.allow_plaintext")


def _strangers(url: str, broker: Broker, settings: Settings) -> Iterator[Finding]:
    tls = tls_context(settings, "mqtt", settings.mqtt.ca_file, None, None) if broker.tls else None
    with contextlib.suppress(SessionError, OSError):
        Session(broker, Login("", tls=tls), mqtt5=False).close()
        fix = "set `allow_anonymous false` in Mosquitto's configuration"
        yield Finding("broker", "warning", f"{url} also lets in a client with no credentials", fix)


def _heartbeat(url: str, settings: Settings, session: Session) -> Generator[Finding, None, bool]:
    leases = f"{Topics(settings.cluster).prefix}leader/+/lease"
    wait_s = max(2 * Timing.of(settings).beat_s, SHORTEST_WAIT_S)
    session.subscribe([leases])
    if session.hears_message(lambda topic: topic_matches_sub(leases, topic), wait_s):
        yield Finding("heartbeat", "ok", f"{session.login.identity} sees a leader on {url}")
        return True
    detail = (
        f"{session.login.identity} sees no leader of cluster {settings.cluster} on {url} in {show_duration(wait_s)}"
    )
    yield Finding("heartbeat", "error", detail, NO_LEADER_FIX)
    return False
