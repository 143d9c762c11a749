"""A connection that tells what the daemons' own cannot: why TLS failed, and whether a publish was allowed."""

import contextlib
import secrets
import ssl
import threading
from collections.abc import Callable, Iterable
from typing import Any

from paho.mqtt.client import MQTT_LOG_ERR, Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from crsd.settings.addresses import Broker
from crsd.transport.credentials import Login

ANSWER_S = 4.0
KEEPALIVE_S = 6


class SessionError(Exception):
    """The broker was reached, but refused the login, hung up or fell silent."""


class SilenceError(SessionError):
    """The broker says nothing at all."""


class Session:
    """Raises OSError if the broker cannot be reached or trusted, and SessionError after that."""

    def __init__(self, broker: Broker, login: Login, *, mqtt5: bool = True) -> None:
        self.login, self.mqtt5 = login, mqtt5
        self.certificate: dict[str, Any] | None = None
        self._received: set[str] = set()
        self._messages: set[str] = set()
        self._answers: dict[int, bool] = {}
        self._accepted = False
        self._ended = False
        self._cause = ""
        self._news = threading.Condition()
        client = self._client = Client(
            CallbackAPIVersion.VERSION2,
            f"crsd-{secrets.token_hex(16)}",
            protocol=MQTTProtocolVersion.MQTTv5 if mqtt5 else MQTTProtocolVersion.MQTTv311,
            reconnect_on_failure=False,
        )
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_log = self._on_log
        client.on_publish = self._on_ack
        client.on_subscribe = self._on_ack
        client.on_message = self._on_message
        client.connect_timeout = ANSWER_S
        client.username_pw_set(login.username, login.password)
        if broker.tls:
            client.tls_set_context(login.tls)
        # The keepalive also bounds the TLS handshake.
        client.connect(broker.host, broker.port, keepalive=KEEPALIVE_S)
        if isinstance(sock := client.socket(), ssl.SSLSocket):
            with contextlib.suppress(OSError, ValueError):
                self.certificate = sock.getpeercert()
        client.loop_start()
        try:
            self._await(lambda: self._accepted)
        except SessionError:
            self.close()
            raise

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def subscribe(self, filters: Iterable[str]) -> None:
        """Listen, without learning anything: Mosquitto grants every subscription, and filters as it delivers."""
        _, number = self._client.subscribe([(topic, 0) for topic in filters])
        self._await(lambda: number in self._answers)

    def allowed(self, topics: Iterable[str]) -> set[str]:
        """The topics on which the broker accepts an empty message, which is not retained and which crsd ignores."""
        numbers = {topic: self._client.publish(topic, b"", qos=1).mid for topic in topics}
        self._await(lambda: self._answers.keys() >= set(numbers.values()))
        return {topic for topic, number in numbers.items() if self._answers[number]}

    def received(self, awaited: set[str], timeout_s: float) -> set[str]:
        """The topics on which anything has arrived, once the awaited ones have or the time is up."""
        with self._news:
            self._news.wait_for(lambda: self._received >= awaited, timeout_s)
            return set(self._received)

    def hears_message(self, wanted: Callable[[str], bool], timeout_s: float) -> bool:
        """Whether a message that is neither empty nor retained has arrived, or does in time, on a wanted topic."""
        with self._news:
            return self._news.wait_for(lambda: any(map(wanted, self._messages)), timeout_s)

    def _await(self, condition: Callable[[], bool]) -> None:
        with self._news:
            self._news.wait_for(lambda: condition() or self._ended, ANSWER_S)
            if not condition():
                raise SessionError(self._cause or "it hung up") if self._ended else SilenceError("it does not answer")

    def _on_connect(self, _client: Client, _data: None, _flags: object, reason: ReasonCode, _more: object) -> None:
        with self._news:
            self._accepted = not reason.is_failure
            if reason.is_failure:
                self._ended = True
                self._cause = str(reason).lower()
            self._news.notify_all()

    def _on_disconnect(self, *_: object) -> None:
        with self._news:
            self._ended = True
            self._news.notify_all()

    def _on_log(self, _client: Client, _data: None, level: int, text: str) -> None:
        # With TLS 1.3 a refused certificate shows only in the first read, whose error the client merely logs.
        if level == MQTT_LOG_ERR and not self._cause:
            self._cause = text.removeprefix("failed to receive on socket: ")

    def _on_ack(self, _client: Client, _data: None, number: int, reason: object, _more: object) -> None:
        with self._news:
            self._answers[number] = not (isinstance(reason, ReasonCode) and reason.is_failure)
            self._news.notify_all()

    def _on_message(self, _client: Client, _data: None, message: MQTTMessage) -> None:
        with self._news:
            self._received.add(message.topic)
            if message.payload and not message.retain:
                self._messages.add(message.topic)
            self._news.notify_all()
