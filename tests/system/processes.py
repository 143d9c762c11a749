"""Real processes that a test can kill, freeze and start again."""

import shutil
import signal
import socket
import subprocess

import httpx
import pytest

HTTP = httpx.Client(timeout=5, trust_env=False, headers={"Connection": "close"})


def require(*programs):
    """Skip the test unless these programs are installed."""
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}: `make test-system` installs what is missing")


def accepts(host, port):
    """Whether something listens there."""
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((host, port)) == 0


class Port:
    """A free port that stays reserved while its server is down.

    A socket that is bound but not listening keeps the kernel from handing the port to anyone else, on any address,
    and does not hinder a server that sets SO_REUSEADDR.
    """

    def __init__(self):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("", 0))
        self.number = self._socket.getsockname()[1]

    def close(self):
        self._socket.close()


class Process:
    """A program whose output, over all its runs, goes to `folder/name.log`. It dies with the thread that starts it."""

    def __init__(self, name, folder, command):
        self.name = name
        self.command = [str(word) for word in command]
        self.log_file = folder / f"{name}.log"
        self.log_file.touch()
        self.popen = None
        self._ports = []

    def reserve_port(self):
        self._ports.append(Port())
        return self._ports[-1].number

    def start(self):
        assert not self.running, f"{self.name} is already running"
        with self.log_file.open("ab") as log:
            command = ["setpriv", "--pdeathsig", "KILL", *self.command]
            self.popen = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self

    @property
    def running(self):
        return self.popen is not None and self.popen.poll() is None

    def check(self):
        """Fail the test if the process has ended. Returns True otherwise, for use in a condition."""
        assert self.running, f"{self.name} has ended with status {self.popen.returncode}:\n{self.log[-3000:]}"
        return True

    def signal(self, number):
        self.popen.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        if self.running:
            self.popen.kill()
            self.popen.wait()

    def terminate(self, timeout=60):
        """Ask it to stop, and return its exit status."""
        self.popen.terminate()
        return self.popen.wait(timeout)

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def close(self):
        self.kill()
        for port in self._ports:
            port.close()
