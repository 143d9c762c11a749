"""Makes hosts look like Proxmox VE: each gets the fake cluster's /etc/pve, its API on port 8006, and `pveum`."""

import contextlib
import grp
import json
import os
import socketserver
import threading

from tests.drivers.proxmox.fake.access import CommandError, ManagedProxmox
from tests.drivers.proxmox.fake.certificates import certificate
from tests.package.hosts import ADDRESSES

_COMMAND = """#!/usr/bin/python3
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as link:
    link.connect("/root/pve.socket")
    link.sendall(json.dumps([os.path.basename(sys.argv[0]), *sys.argv[1:]]).encode() + b"\\n")
    printed, complaint = json.load(link.makefile())
print(printed)
sys.exit(complaint)
"""


class _OnHosts(ManagedProxmox):
    def __init__(self, hosts, names, folder):
        self._hosts = hosts
        super().__init__(folder, "9.2", None, names, stats_every_s=2)

    def root(self, node):
        return self._hosts[node].path("/etc/pve")

    def _listen(self, node):
        with self._hosts.networks[node].entered():
            return super()._listen(node, 8006)

    def add_secret(self, node, name, content):
        path = self.root(node) / name
        self._write(path, content)
        os.chown(path, 0, grp.getgrnam("www-data").gr_gid)
        path.chmod(0o640)


class _Commands(socketserver.StreamRequestHandler):
    def handle(self):
        try:
            reply = self.server.fake.command(*json.loads(self.rfile.readline())), None
        except CommandError as error:
            reply = "", str(error)
        self.wfile.write(json.dumps(reply).encode())


@contextlib.contextmanager
def as_proxmox(hosts, names, folder):
    home = hosts[names[0]]
    with (
        _OnHosts(hosts, names, folder) as fake,
        contextlib.chdir(home.path("/root")),
        socketserver.UnixStreamServer("pve.socket", _Commands) as server,
    ):
        with fake.changing():
            fake.add("vm:100", names[0])
            for name in names:
                fake.nodes[name].address = ADDRESSES[name]
        for name in names:
            for other in names:
                fake.add_secret(name, f"nodes/{other}/ssh_known_hosts", f"{other} {hosts.host_key(other)}\n")
            own = certificate(name, fake.ca, loopback=True, address=ADDRESSES[name])
            fake.serve_certificate(name, own)
            fake.add_secret(name, f"nodes/{name}/pve-ssl.pem", own.pem)
            fake.add_secret(name, f"nodes/{name}/pve-ssl.key", own.key_pem)
            (fake.root(name) / "local").symlink_to(f"nodes/{name}")
        for program in ("pveum", "pvesh"):
            home.path(f"/usr/sbin/{program}").write_text(_COMMAND)
            home.path(f"/usr/sbin/{program}").chmod(0o755)
        server.fake = fake
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield fake
        finally:
            server.shutdown()
