"""Ceph and corosync's QDevice behind the fake's API.

No recording has these calls. The paths, privileges and shapes follow pve-manager's `PVE/API2/Ceph.pm` and
`PVE/API2/Cluster/Ceph.pm`, and the health checks and placement groups follow Ceph's `src/mon`.
"""

from dataclasses import dataclass, field

from tests.drivers.proxmox.fake.routes import route
from tests.drivers.proxmox.fake.schema import HttpError


@dataclass
class FakeCeph:
    """Each host has a monitor and two OSDs, and the first a metadata server."""

    hosts: tuple
    flags: set = field(default_factory=set)
    checks: dict = field(default_factory=dict)
    groups: dict = field(default_factory=lambda: {"active+clean": 129})
    needed: set = field(default_factory=set)
    """The daemons that are not ok to stop, such as 'osd.3'."""

    def warn(self, name, message, severity="HEALTH_WARN", muted=False):
        self.checks[name] = _check(message, severity, muted)


def _check(message, severity="HEALTH_WARN", muted=False):
    return {"severity": severity, "summary": {"message": message, "count": 1}, "detail": [], "muted": muted}


def _ceph(fake, privilege="Sys.Audit"):
    if privilege not in fake.privileges:
        raise HttpError(403, f"Permission check failed (/, {privilege})")
    if fake.ceph is None:
        raise HttpError(500, "binary not installed: /usr/bin/ceph-mon")
    return fake.ceph


@route("GET /cluster/ceph/status")
def status(fake, p):
    ceph = _ceph(fake)
    flags = {"OSDMAP_FLAGS": _check(f"{','.join(sorted(ceph.flags))} flag(s) set")} if ceph.flags else {}
    checks = ceph.checks | flags
    severities = {check["severity"] for check in checks.values() if not check["muted"]}
    verdict = next((name for name in ("HEALTH_ERR", "HEALTH_WARN") if name in severities), "HEALTH_OK")
    groups = [{"state_name": name, "count": number} for name, number in ceph.groups.items()]
    return {"health": {"status": verdict, "checks": checks, "mutes": []}, "pgmap": {"pgs_by_state": groups}}


@route("GET /cluster/ceph/metadata")
def metadata(fake, p):
    hosts = _ceph(fake).hosts

    def services(names):
        return {f"{host}@{host}": {"name": host, "hostname": host} for host in names}

    osds = [{"id": number, "hostname": hosts[number // 2]} for number in range(2 * len(hosts))]
    return {"mon": services(hosts), "mgr": services(hosts[:1]), "mds": services(hosts[:1]), "osd": osds, "node": {}}


@route("GET /cluster/ceph/flags/{flag}")
def get_flag(fake, p):
    return int(p["flag"] in _ceph(fake).flags)


@route("PUT /cluster/ceph/flags/{flag}")
def update_flag(fake, p):
    flags = _ceph(fake, "Sys.Modify").flags
    {"1": flags.add, "0": flags.discard}[p["value"]](p["flag"])


@route("GET /nodes/{node}/ceph/cmd-safety")
def command_safety(fake, p):
    if p.keys() != {"node", "service", "id", "action"} or p["service"] not in ("osd", "mon", "mds"):
        raise HttpError(400, "Parameter verification failed.")
    if p["action"] != "stop" or f"{p['service']}.{p['id']}" not in _ceph(fake).needed:
        return {"safe": True}
    return {"safe": False, "status": "unsafe to stop osd(s) at this time (33 PGs are or would become offline)"}


@route("GET /cluster/config/qdevice")
def qdevice(fake, p):
    return {"State": fake.qdevice} if fake.qdevice else {}
