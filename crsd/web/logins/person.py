"""A person, and the ways in which a login fails."""

from dataclasses import dataclass

from crsd.settings.web import Role


@dataclass(frozen=True, slots=True)
class Person:
    """`name` is a Proxmox VE account or a token's name. The ledger records it with each order."""

    name: str
    role: Role

    @property
    def may_order(self) -> bool:
        return self.role == "operator"


class LoginError(Exception):
    """The login is refused. The message is for whoever tried."""


class TooManyTriesError(LoginError):
    def __init__(self, wait_s: int) -> None:
        super().__init__(f"too many failed logins: try again in {wait_s} s")
        self.wait_s = wait_s
