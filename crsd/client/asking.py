"""Short ways to ask the leader."""

from typing import cast

from crsd.client.session import Client
from crsd.protocol.operator import Order, Question, Reply, Status
from crsd.settings.schema import Settings


def ask_once(settings: Settings, verb: Question | Order, **fields: object) -> Reply:
    with Client(settings) as client:
        return client.ask(verb, **fields)


def status_of(client: Client) -> Status:
    return cast(Status, client.ask("status").status)
