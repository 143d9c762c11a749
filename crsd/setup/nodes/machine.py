"""One node, as setup reaches it: this one directly, and another over SSH."""

import shlex
import subprocess
from collections.abc import Collection, Sequence
from importlib.resources import files

from crsd.files.text import to_text
from crsd.model.errors import UnavailableError
from crsd.setup.nodes.facts import Facts, parse_facts
from crsd.setup.nodes.libvirt import BINDINGS
from crsd.setup.wanted import places
from crsd.setup.wanted.parts import PARTS, UNITS

_SSH_FAILED = 255
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=10", "LogLevel=ERROR")
_LINES_SHOWN = 8


class NodeError(UnavailableError):
    """Something failed on a node."""


class UnreachableError(NodeError):
    """SSH does not get there."""


class Machine:
    """The verbs of `node.sh`. Each raises NodeError."""

    def __init__(self, ssh: Sequence[str] = ()) -> None:
        """`ssh` is the command that reaches the node, and empty for this one."""
        self._ssh = ssh

    @classmethod
    def over_ssh(cls, address: str, options: Sequence[str] = ()) -> "Machine":
        return cls(["ssh", "-T", *(f"-o{option}" for option in (*_SSH_OPTIONS, *options)), "-l", "root", "--", address])

    def call(self, verb: str, *arguments: str, data: bytes = b"") -> bytes:
        script = to_text(files("crsd.setup.nodes").joinpath("node.sh").read_bytes())
        command = ["sh", "-c", script, "crsd-setup", verb, *arguments]
        if self._ssh:
            command = [*self._ssh, shlex.join(command)]
        pipe = subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C does not end dpkg halfway, and nothing can ask for a password.
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        except OSError as error:
            raise NodeError(f"cannot run {command[0]}: {error.strerror}") from None
        output, errors = process.communicate(data)
        if process.returncode:
            kind = UnreachableError if self._ssh and process.returncode == _SSH_FAILED else NodeError
            said = [line.strip() for line in to_text(errors).splitlines() if line.strip()][-_LINES_SHOWN:]
            raise kind("; ".join(said) or f"{verb} failed with status {process.returncode}")
        return output

    def look(self, version: str = "") -> Facts:
        """`version` is that of the package where setup runs. Raises InputError for a damaged file."""
        packages = " ".join([BINDINGS, *(part.package for part in PARTS)])
        lists = " ".join(UNITS), packages, " ".join(part.package_unit for part in PARTS)
        return parse_facts(to_text(self.call("look", places.ETC, places.STALE, version, *lists)))

    def run(self, *command: str) -> str:
        return to_text(self.call("run", *command))

    def write(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self.call("write", path, f"{mode:o}", str(len(data)), data=data)

    def mark_stale(self, units: Collection[str]) -> None:
        """Call this before changing a file that they read, so that a later run still knows to restart them."""
        if units:
            self.call("mark", *(f"{places.STALE}/{unit}" for unit in units))

    def start(self, unit: str) -> None:
        """Enable the unit, and start or restart it."""
        self.call("start", unit, f"{places.STALE}/{unit}")
