"""A libvirt cluster on one machine, with real live migration. Needs root, but no KVM, systemd or containers.

Each node is a libvirtd in its own network, mount, host name, IPC and process namespaces. A bridge in one more
network namespace joins them. No namespace has a name or a way out, and each ends when the pipe to its first process
closes, so runs cannot collide and even a killed test run leaves nothing running.
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from crsd.drivers.libvirt.library import load_library
from crsd.model.errors import InputError
from crsd.model.words.units import KIB, MIB
from tests.support import wait_for
from tests.system import guests
from tests.system.processes import require

NODES = ("n1", "n2", "n3")
CONTROLLERS = ("c1", "c2")
CORES, MEMORY, BASE_MEMORY, BASE_CPU = 4, 320 * MIB, 32 * MIB, 0.05
POOL = "/var/lib/libvirt/pool"

QEMU_CONF = """user = "root"
group = "root"
dynamic_ownership = 0
remember_owner = 0
security_driver = "none"
stdio_handler = "file"
cgroup_controllers = []
namespaces = []
max_core = 0
"""


def _join_network(handle):
    if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns")


class Machine:
    """A network namespace with one address."""

    def __init__(self, name, number, command=("sh", "-c", "echo ready; exec cat"), log=None):
        self.name, self.address = name, f"10.77.0.{number}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        self.popen = subprocess.Popen(["unshare", "--net", *command], text=True, bufsize=1, **pipes)
        assert self.popen.stdout.readline() == "ready\n", f"cannot make the namespaces of {name}"
        self.network = Path(f"/proc/{self.popen.pid}/ns/net")
        self.prefix = ["nsenter", f"--net={self.network}"]
        self.ip("link set lo up")

    def ip(self, *commands):
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    @contextlib.contextmanager
    def entered(self):
        """Put this thread, and the threads and processes that it starts, on this network and on no other."""
        with Path("/proc/thread-self/ns/net").open() as home, self.network.open() as network:
            _join_network(network)
            try:
                yield
            finally:
                _join_network(home)

    def close(self):
        self.popen.communicate()


class Node(Machine):
    """A hypervisor. Its capacity and its own load are faked, so that they do not depend on the machine's other work.

    Its memory in use is a fixed base plus the real resident size of its QEMU processes. Its CPU use is constant.
    """

    def __init__(self, name, number, folder, libvirt):
        self.folder, self._libvirt = folder / name, libvirt
        self.uri = f"qemu+unix:///system?socket={self.folder}/sock/libvirt-sock"
        self._connection, self._daemon = None, "stopped"
        self._links = []
        self.cpu_share = BASE_CPU
        self._huge_pages = self.folder / "sys/node/node0/hugepages"
        self._write_files(number)
        namespaces = ["--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / "libvirtd.log").open("w") as log:
            super().__init__(name, number, [*namespaces, Path(__file__).with_name("node.sh"), name, self.folder], log)
        self.peer_uri = f"qemu+tcp://{self.address}/system"
        self.publish_load()

    def _write_files(self, number):
        last = CORES - 1
        files = {
            "etc/qemu.conf": f'{QEMU_CONF}migrate_tls_x509_cert_dir = "{self.folder}/pki"\n',
            "etc/libvirtd.conf": f'host_uuid = "c45d0000-0000-4000-8000-00000000000{number}"\n'
            f'unix_sock_dir = "{self.folder}/sock"\nauth_unix_rw = "none"\nauth_unix_ro = "none"\n'
            f'listen_tls = 0\nlisten_tcp = 1\nlisten_addr = "10.77.0.{number}"\nauth_tcp = "none"\n',
            # libvirt wants this user to exist even when QEMU runs as root.
            "passwd": Path("/etc/passwd").read_text() + "libvirt-qemu:x:64055:64055::/:/bin/false\n",
            "group": Path("/etc/group").read_text() + "libvirt-qemu:x:64055:\n",
            "hosts": "127.0.0.1 localhost\n" + "".join(f"10.77.0.{n} {name}\n" for n, name in enumerate(NODES, 1)),
            "meminfo": "",
            "stat": "",
            "sys/node/online": "0\n",
            "sys/node/node0/distance": "10\n",
            "sys/node/node0/cpumap": f"{2**CORES - 1:08x}\n",
            "sys/node/node0/meminfo": f"\nNode 0 MemTotal: {MEMORY // KIB} kB\nNode 0 MemFree: {MEMORY // KIB} kB\n",
        } | {f"sys/cpu/{name}": f"0-{last}\n" for name in ("present", "online", "possible")}
        for core in range(CORES):
            topology = {"physical_package_id": 0, "die_id": 0, "core_id": core, "thread_siblings_list": core}
            files |= {f"sys/cpu/cpu{core}/topology/{name}": f"{value}\n" for name, value in topology.items()}
            files[f"sys/cpu/cpu{core}/online"] = "1\n"
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        for core in range(CORES):
            (self.folder / f"sys/node/node0/cpu{core}").symlink_to(f"../../cpu/cpu{core}")
        for name in ("lib", "log", "cache", "sock", "pki"):
            (self.folder / name).mkdir()

    @property
    def run_folder(self):
        """The node's own /run."""
        return Path(f"/proc/{_children(self.popen.pid)[0]}/root/run")

    def qemu_processes(self):
        """The process id of each guest, with its resident bytes. libvirtd is not asked, as it may be down."""
        found = {}
        for pid in _children(*_children(self.popen.pid)):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text().startswith("qemu"):
                    found[pid] = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        return found

    def publish_load(self):
        free = max(0, MEMORY - BASE_MEMORY - sum(self.qemu_processes().values()))
        steps = int(time.monotonic() * 10)
        busy = round(100 * self.cpu_share)
        files = {
            "meminfo": f"MemTotal: {MEMORY // KIB} kB\nMemFree: {free // KIB:12} kB\nBuffers: 0 kB\nCached: 0 kB\n",
            "stat": f"cpu  {steps * busy:14} 0 0 {steps * (100 - busy):14} 0 0 0 0 0 0\n",
        }
        # A bind mount follows the inode, and a reader must never find the file empty: overwrite it in place.
        for name, text in files.items():
            with (self.folder / name).open("r+") as file:
                file.write(text)

    def _order(self, order, state):
        self.popen.stdin.write(f"{order}\n")
        assert self.popen.stdout.readline() == "done\n", f"{self.name} has ended"
        self._daemon = state

    def start(self):
        """Start libvirtd. `connection` waits until it answers."""
        self._order("start", "running")

    def kill(self):
        """Kill libvirtd, and leave the guests running."""
        self._order("KILL", "stopped")
        self._connection = None

    def freeze(self):
        self._order("STOP", "frozen")

    def thaw(self):
        self._order("CONT", "running")

    @property
    def connection(self):
        def connect():
            with contextlib.suppress(self._libvirt.libvirtError):
                return self._libvirt.open(self.uri)

        if self._connection is None or not self._connection.isAlive():
            self._connection = wait_for(connect, f"libvirtd on {self.name}")
        return self._connection

    def domains(self):
        def listed():
            # The connection may be found dead only by using it, as after a long freeze.
            with contextlib.suppress(self._libvirt.libvirtError):
                return [self.connection.listAllDomains()]

        (domains,) = wait_for(listed, f"the guests of {self.name}")
        return {domain.name(): domain for domain in domains}

    @property
    def answers(self):
        return self._daemon == "running"

    def sending(self):
        """The guests whose memory is being copied to another node just now."""
        found = []
        for name, domain in self.domains().items():
            with contextlib.suppress(self._libvirt.libvirtError):
                if domain.jobStats().get("data_processed"):
                    found.append(name)
        return found

    def starts(self, name):
        """How often a QEMU was started here for this guest: to boot it, or to receive it."""
        log = self.folder / f"log/qemu/{name}.log"
        return log.read_text().count(": starting up libvirt version") if log.exists() else 0

    def reset(self):
        """Bring libvirtd back, and remove every guest."""
        if not self.answers:
            self.thaw() if self._daemon == "frozen" else self.start()

        def emptied():
            domains = self.domains()
            for domain in domains.values():
                with contextlib.suppress(self._libvirt.libvirtError):
                    domain.destroy()
                with contextlib.suppress(self._libvirt.libvirtError):
                    domain.undefineFlags(self._libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE)
            return not domains

        wait_for(emptied, f"{self.name} to be empty")
        for log in self.folder.glob("log/qemu/*.log"):
            log.unlink()
        for own in (*self.connection.listAllNetworks(), *self.connection.listAllStoragePools()):
            own.destroy()
        self.ip(*(f"link del {name}" for name in self._links))
        self._links.clear()
        self.cpu_share = BASE_CPU
        shutil.rmtree(self._huge_pages, ignore_errors=True)

    def bridge(self, name, *, port):
        """A bridge until the next reset. Its port leads nowhere, but looks like one that does."""
        self.ip(f"link add {name} up type bridge")
        self._links.append(name)
        if port:
            self.ip(f"link add {name}-port up master {name} type veth peer name {name}-end")
            self._links.append(f"{name}-port")

    def pool(self):
        """A storage pool on this node's own disk until the next reset, at the same path on each node."""
        (self.folder / "lib/pool").mkdir(exist_ok=True)
        xml = f"<pool type='dir'><name>local</name><target><path>{POOL}</path></target></pool>"
        return self.connection.storagePoolCreateXML(xml)

    def fake_huge_pages(self, total, free):
        """Show libvirtd a pool of 2 MiB pages until the next reset. No guest can use it."""
        folder = self._huge_pages / "hugepages-2048kB"
        folder.mkdir(parents=True)
        (folder / "nr_hugepages").write_text(f"{total}\n")
        (folder / "free_hugepages").write_text(f"{free}\n")

    def close(self):
        if self._daemon == "frozen":
            self.thaw()
        self._connection = None
        super().close()


def _children(*parents):
    return [
        int(pid) for parent in parents for pid in Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    ]


class Lab:
    """Three nodes, and two machines without libvirt for leader candidates: `lab["n1"]`, `lab["c1"]`."""

    def __init__(self, stack):
        require("libvirtd", "qemu-system-x86_64", "ip", "unshare", "nsenter")
        try:
            self.libvirt = load_library()
        except InputError:
            pytest.skip("needs libvirt-python: `make test-system` installs it")
        if os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode:
            pytest.skip("needs root, with the right to make namespaces")
        # The path must be short enough for a socket's, and outside the folders that each node covers with its own.
        self.folder = Path(tempfile.mkdtemp(prefix="crsd-lab-", dir="/tmp"))
        stack.callback(shutil.rmtree, self.folder)
        self.images = self.folder / "images"
        self.images.mkdir()
        guests.write_images(self.images)
        self.switch = stack.enter_context(contextlib.closing(Machine("switch", 254)))
        self.switch.ip("link add br0 type bridge", f"addr add {self.switch.address}/24 dev br0", "link set br0 up")
        self.machines = {}
        for number, name in enumerate(NODES + CONTROLLERS, 1):
            machine = Node(name, number, self.folder, self.libvirt) if name in NODES else Machine(name, number)
            self.machines[name] = stack.enter_context(contextlib.closing(machine))
            self.switch.ip(f"link add {name} type veth peer name eth0 netns {machine.popen.pid}")
            self.switch.ip(f"link set {name} master br0 up")
            machine.ip(f"addr add {machine.address}/24 dev eth0", "link set eth0 up")
        self.nodes = [self.machines[name] for name in NODES]
        for node in self.nodes:
            node.start()
        self._keep_publishing(stack)

    def _keep_publishing(self, stack):
        ended = threading.Event()

        def publish():
            while not ended.wait(0.1):
                for node in self.nodes:
                    node.publish_load()

        thread = threading.Thread(target=publish, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(ended.set)

    def __getitem__(self, name):
        return self.machines[name]

    def cut(self, name):
        """Drop everything to and from a machine. Its own link stays up, so it gets no warning."""
        self.switch.ip(f"link set {name} nomaster")

    def mend(self, name):
        self.switch.ip(f"link set {name} master br0")

    def reset(self):
        for name in self.machines:
            self.mend(name)
        for node in self.nodes:
            node.reset()

    def agent_table(self, name):
        """The `[agent]` settings for one node."""
        peers = {node.name: node.peer_uri for node in self.nodes}
        own = {"uri": self[name].uri, "peers": peers, "peer_uri": f"qemu+unix:///system?socket={self.folder}/{{node}}"}
        return {"driver": "libvirt", "libvirt": own | {"shared_paths": [str(self.images)]}}

    def define(self, node, name, kind="idle", **parts):
        """A stopped guest."""
        return self[node].connection.defineXML(guests.domain_xml(name, self.images / f"{kind}.img", **parts))

    def boot(self, node, *names, **parts):
        """Start idle guests, and return a digest of each one's memory."""
        domains = {name: self.define(node, name, **parts) for name in names}
        for domain in domains.values():
            domain.create()
        wait_for(lambda: all(map(guests.has_booted, domains.values())), "the guests to boot")
        return {name: guests.memory_digest(domain) for name, domain in domains.items()}

    def hold(self, *names):
        """Make the next migration of these guests take half a minute, unless `hurry` is called."""
        self._limit_speed(1, names)

    def hurry(self):
        self._limit_speed(10_000)

    def _limit_speed(self, mib_s, names=None):
        for node in self.nodes:
            for name, domain in node.domains().items() if node.answers else ():
                # A guest that is arriving is transient, and would keep the call waiting.
                with contextlib.suppress(self.libvirt.libvirtError):
                    if (names is None or name in names) and domain.isPersistent():
                        domain.migrateSetMaxSpeed(mib_s)

    def placement(self):
        """The guests that each node knows of, in any state. One that is migrating is on two."""
        return {node.name: sorted(node.domains()) for node in self.nodes}

    def assert_intact(self, digests):
        """Each guest is defined on one node alone, and runs there with the memory that it had."""
        for name, digest in digests.items():
            (domain,) = [domains[name] for node in self.nodes if name in (domains := node.domains())]
            assert domain.state()[0] == self.libvirt.VIR_DOMAIN_RUNNING, f"{name} is not running"
            assert domain.isPersistent(), f"{name} has lost its definition"
            assert guests.memory_digest(domain) == digest, f"{name} has lost its memory"
