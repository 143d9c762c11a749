"""Four libvirt hosts under real systemd, on a network of their own, joined only by root's SSH keys."""

import contextlib
import json

from tests.package.container import Container, made_by
from tests.system import guests
from tests.system.lab import QEMU_CONF, Machine

ADDRESSES = {f"n{number}": f"10.77.0.{number}" for number in (1, 2, 3, 4)}
IMAGES = "/var/lib/libvirt/images"


class Hosts:
    def __init__(self, stack, folder):
        tree = made_by("packaging/make-tree", "hypervisor")
        self.switch = stack.enter_context(contextlib.closing(Machine("switch", 254)))
        self.switch.ip("link add br0 type bridge", f"addr add {self.switch.address}/24 dev br0", "link set br0 up")
        self.networks, self.all = {}, {}
        for number, name in enumerate(ADDRESSES, 1):
            network = self.networks[name] = stack.enter_context(contextlib.closing(Machine(name, number)))
            self.switch.ip(f"link add {name} type veth peer name eth0 netns {network.popen.pid}")
            self.switch.ip(f"link set {name} master br0 up")
            network.ip(f"addr add {network.address}/24 dev eth0", "link set eth0 up")
            files = {
                "/etc/hosts": "127.0.0.1 localhost\n" + "".join(f"{at} {each}\n" for each, at in ADDRESSES.items()),
                "/etc/libvirt/qemu.conf": QEMU_CONF,
                "/etc/libvirt/libvirtd.conf": f'host_uuid = "c45d0000-0000-4000-8000-00000000000{number}"\n',
            }
            (folder / name).mkdir()
            self.all[name] = Container(stack, tree, folder / name, network.network, name, files)
            guests.write_images(self[name].path(IMAGES))
            self[name].run(f"virsh pool-define-as images dir --target {IMAGES}; virsh pool-start images")
            self[name].run("virsh pool-autostart images")
        self._share_keys()

    def __getitem__(self, name):
        return self.all[name]

    def _share_keys(self):
        keys = [
            host.run("ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; cat .ssh/*.pub") for host in self.all.values()
        ]
        known = [f"{name} {self.host_key(name)}" for name in self.all]
        for host in self.all.values():
            host.path("/root/.ssh/authorized_keys").write_text("\n".join(keys))
            host.path("/root/.ssh/known_hosts").write_text("\n".join(known))

    def host_key(self, name):
        return self[name].path("/etc/ssh/ssh_host_ed25519_key.pub").read_text().strip()

    def cut(self, name):
        self.switch.ip(f"link set {name} nomaster")

    def mend(self, name):
        self.switch.ip(f"link set {name} master br0")

    def boot(self, node, name, *tags):
        xml = guests.domain_xml(name, f"{IMAGES}/idle.img", extra=guests.tags_xml(*tags))
        self[node].path("/root/guest.xml").write_text(xml)
        self[node].run(f"virsh define guest.xml; virsh start {name}")

    def guests(self):
        """The node of each running guest."""
        return {guest: name for name, host in self.all.items() for guest in host.run("virsh list --name").split()}

    def boot_mark(self, guest):
        """What the guest wrote last at its boot. No two boots write the same."""
        look = f"virsh qemu-monitor-command {guest} --hmp 'xp/1wx {guests.FILLED.stop - 4096}'"
        return int(self[self.guests()[guest]].run(look).split()[-1], 16)

    def crsd(self, node, words, status=0):
        """The JSON of a command that must end with this status."""
        done = self[node].attempt(f"crsd {words} --json")
        print(f"{node}# crsd {words}\n{done.stderr}")
        assert done.returncode == status, done.stdout
        return json.loads(done.stdout)

    def members(self, node):
        """The agents and candidates that a ready leader knows, asked from this node, and whether each is live."""
        done = self[node].attempt("crsd status --json")
        if done.returncode or not (status := json.loads(done.stdout))["ready"]:
            return {}
        return {member["name"]: member["live"] for member in status["agents"] + status["candidates"]}
