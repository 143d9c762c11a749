"""The fake's answers. Like Proxmox, it silently leaves out of a list what the token may not see."""

import math
import time

from crsd.model.words.units import TIB
from tests.drivers.proxmox.fake.schema import HttpError, match_path
from tests.drivers.proxmox.fake.state import OWN_CPU, OWN_MEM

ROUTES = []
STEPS = {8: {"hour": (60, 70), "day": (1800, 70), "week": (10800, 70)}}
STEPS[9] = {"hour": (60, 60), "day": (60, 1440), "week": (1800, 336)}


def route(request):
    def register(handler):
        ROUTES.append((*request.split(), handler))
        return handler

    return register


def find_route(method, path):
    """The template, the handler and the parameters in the path, if the fake serves such a request."""
    for verb, template, handler in ROUTES:
        in_path = match_path(template, path) if verb == method else None
        if in_path is not None and in_path.get("kind", "qemu") in ("qemu", "lxc"):
            return template, handler, in_path
    return None


def answer(fake, method, path, parameters):
    if not (found := find_route(method, path)):
        raise HttpError(501, f"Method '{method} {path}' not implemented")
    _, handler, in_path = found
    if "node" in in_path and not fake.nodes[in_path["node"]].online and "rrddata" not in path:
        raise HttpError(595, "No route to host")
    return handler(fake, parameters | in_path)


def daily_rhythm(moment):
    """The factor by which past CPU use differs from the present."""
    return 1 + 0.2 * math.sin(moment / 86400 * 2 * math.pi)


def _guest(fake, p):
    guest = fake.guests.get(f"{'ct' if p['kind'] == 'lxc' else 'vm'}:{p['vmid']}")
    if guest is None or guest.node != p["node"]:
        folder = "lxc" if p["kind"] == "lxc" else "qemu-server"
        raise HttpError(500, f"Configuration file 'nodes/{p['node']}/{folder}/{p['vmid']}.conf' does not exist")
    return guest


def _task(fake, p):
    for task in fake.workers.tasks:
        if (task.upid, task.node) == (p["upid"], p["node"]):
            return task
    raise HttpError(400, "Parameter verification failed.", {"upid": "no such task"})


def _may_migrate(fake, guest):
    if not fake.quorate:
        raise HttpError(500, "cluster not ready - no quorum?")
    if guest.kind == "qemu" and "lock" in guest.config:
        raise HttpError(500, f"VM is locked ({guest.config['lock']})")


@route("GET /version")
def version(fake, p):
    return {"version": f"{fake.version}.1", "release": fake.version, "repoid": "b9984c6d90a4bd80"}


@route("GET /access/permissions")
def permissions(fake, p):
    return {"/": dict.fromkeys(fake.privileges, 1)}


@route("GET /cluster/options")
def options(fake, p):
    return {"crs": dict(part.split("=") for part in fake.crs.split(","))} if fake.crs else {"keyboard": "en-us"}


@route("GET /cluster/replication")
def replication(fake, p):
    return [{"id": f"{vmid}-0", "guest": vmid, "target": target, "type": "local"} for vmid, target in fake.replication]


@route("GET /cluster/backup")
def backup_jobs(fake, p):
    return fake.backups


@route("GET /cluster/sdn/{list}")
def sdn(fake, p):
    return {"zones": fake.zones, "vnets": fake.vnets}[p["list"]]


@route("GET /cluster/qemu/custom-cpu-models")
def custom_cpu_models(fake, p):
    return fake.cpu_models


@route("GET /pools")
def pools(fake, p):
    names = {guest.pool for guest in fake.guests.values() if guest.pool and "Pool.Audit" in fake.privileges}
    return [{"poolid": name} for name in sorted(names)]


@route("GET /cluster/tasks")
def cluster_tasks(fake, p):
    return [_task_row(task) for task in reversed(fake.workers.tasks)]


@route("GET /nodes/{node}/capabilities/qemu/machines")
def machines(fake, p):
    return [{"id": f"pc-{kind}-{version}"} for version in fake.nodes[p["node"]].machines for kind in ("i440fx", "q35")]


@route("GET /nodes/{node}/{kind}/{vmid}/snapshot")
def snapshots(fake, p):
    return [{"name": name} for name in (*_guest(fake, p).snapshots, "current")]


@route("GET /cluster/ha/resources")
def ha_resources(fake, p):
    return fake.ha_resources()


@route("GET /cluster/ha/rules")
def ha_rules(fake, p):
    return fake.rules


@route("GET /cluster/ha/groups")
def ha_groups(fake, p):
    if fake.release >= 9 and not fake.groups:
        raise HttpError(500, "cannot index groups: ha groups have been migrated to rules")
    return fake.groups


@route("GET /cluster/ha/status/manager_status")
def manager_status(fake, p):
    return {"manager_status": fake.manager_status(), "quorum": {"quorate": str(int(fake.quorate))}}


@route("GET /cluster/resources")
def resources(fake, p):
    found = {"node": [], "vm": [], "storage": [], "sdn": [{"type": "sdn", "id": "sdn/pve1/localnetwork"}]}
    for name, node in fake.nodes.items():
        row = {"type": "node", "id": f"node/{name}", "node": name, "status": "online" if node.online else "offline"}
        if node.online and "Sys.Audit" in fake.privileges:
            cpu, mem = fake.node_use(node)
            row |= {"cpu": cpu, "mem": mem, "maxcpu": node.maxcpu, "maxmem": node.maxmem, "hastate": node.ha_state}
        found["node"].append(row)
        for storage, plugin, is_shared in fake.STORAGES if "Datastore.Audit" in fake.privileges else ():
            row = {"type": "storage", "node": name, "storage": storage, "plugintype": plugin, "shared": is_shared}
            active = node.online and storage in node.storages
            use = {"status": "available", "maxdisk": 2 * TIB, "disk": 2 * TIB - node.storages.get(storage, 0)}
            found["storage"].append(row | (use if active else {"status": "unknown"}))
    if p.get("type", "vm") == "vm" and "VM.Audit" in fake.privileges:
        found["vm"] = [_resource_row(fake, guest) for guest in fake.guests.values()]
    return found[p["type"]] if "type" in p else [row for rows in found.values() for row in rows]


def _resource_row(fake, guest):
    row = {"type": guest.kind, "id": f"{guest.kind}/{guest.vmid}", "vmid": guest.vmid, "node": guest.node}
    row |= {"status": guest.status, "uptime": guest.uptime, "maxcpu": guest.cores, "maxmem": guest.maxmem}
    row |= {"cpu": guest.cpu / guest.cores * guest.running, "mem": guest.mem * guest.running}
    row |= {key: guest.config[key] for key in ("name", "tags", "lock", "template") if key in guest.config}
    row |= {"memhost": row["mem"] if guest.kind == "qemu" else 0} if fake.release >= 9 else {}
    row |= {"pool": guest.pool} if guest.pool and "Pool.Audit" in fake.privileges else {}
    return row | ({"hastate": guest.ha_state} if fake.is_managed(guest) else {})


@route("GET /nodes/{node}/status")
def node_status(fake, p):
    node = fake.nodes[p["node"]]
    cpu = {"cpus": node.maxcpu, "model": node.model, "flags": node.flags, "mhz": "3000.0", "sockets": node.sockets}
    cpu |= {"vendor": node.vendor} if node.release >= 9 else {}
    return {"cpuinfo": cpu, "uptime": node.uptime, "pveversion": f"pve-manager/{node.release}.2.2/b9984c6d90a4bd80"}


@route("GET /nodes/{node}/network")
def network(fake, p):
    node, usual = fake.nodes[p["node"]], {"type": "bridge", "active": 1, "bridge_ports": "eno1"}
    bridges = [{"iface": name} | usual | node.bridge_options.get(name, {}) for name in node.bridges]
    bridges += [{"iface": vnet["vnet"], "type": "vnet"} for vnet in fake.vnets]
    return [*bridges, {"iface": "vmbr9", "type": "bridge"}] if "SDN.Audit" in fake.privileges else []


def _past(fake, p, row_at):
    step, points = STEPS[fake.release][p["timeframe"]]
    last = int(time.time()) // step * step
    return [{"time": t, **row_at(t)} for t in range(last - points * step + step, last, step)] + [{"time": last}]


@route("GET /nodes/{node}/rrddata")
def node_past(fake, p):
    node = fake.nodes[p["node"]]
    guests = [guest for guest in fake.guests.values() if guest.node == node.name and guest.running]
    row = {"maxcpu": node.maxcpu, "memused": OWN_MEM + node.arcsize + sum(guest.mem for guest in guests)}
    pressures = {
        "pressurecpusome": node.cpu_pressure,
        "pressurememorysome": node.memory_pressure,
        "pressureiosome": 7.5,
    }
    row |= {"arcsize": node.arcsize, **pressures} if fake.release >= 9 else {}
    cores = sum(guest.cpu for guest in guests)
    return _past(fake, p, lambda t: row | {"cpu": (OWN_CPU + cores * daily_rhythm(t)) / node.maxcpu})


def _task_row(task):
    row = {"upid": task.upid, "type": task.type, "starttime": task.started}
    return row | ({"status": task.verdict, "endtime": task.started} if task.verdict else {"status": "RUNNING"})


@route("GET /nodes/{node}/tasks")
def tasks(fake, p):
    wanted = {"archive": (True,), "active": (False,), "all": (True, False)}[p.get("source", "archive")]
    return [
        _task_row(task)
        for task in reversed(fake.workers.tasks)
        if task.node == p["node"] and task.sid[3:] == p.get("vmid", task.sid[3:])
        if bool(task.verdict) in wanted and task.started >= int(p.get("since", 0))
        if task.type == p.get("typefilter", task.type) and not (p.get("errors") and task.verdict == "OK")
    ][: int(p.get("limit", 50))]


@route("GET /nodes/{node}/tasks/{upid}/status")
def task_status(fake, p):
    task = _task(fake, p)
    return {"upid": task.upid} | (
        {"status": "stopped", "exitstatus": task.verdict} if task.verdict else {"status": "running"}
    )


@route("GET /nodes/{node}/tasks/{upid}/log")
def task_log(fake, p):
    lines = [{"n": n, "t": line} for n, line in enumerate(_task(fake, p).log, 1)]
    return lines[int(p.get("start", 0)) :][: int(p.get("limit", 50))]


@route("DELETE /nodes/{node}/tasks/{upid}")
def stop_task(fake, p):
    task = _task(fake, p)
    if task.user != fake.token_id and "Sys.Modify" not in fake.privileges:
        raise HttpError(403, f"Permission check failed (/nodes/{task.node}, Sys.Modify)")
    task.cancelled = True
    task.release.set()


def _status(guest):
    status = {"vmid": guest.vmid, "status": "running" if guest.running else "stopped", "uptime": guest.uptime}
    status |= {"pid": guest.pid, "mem": guest.resident} if guest.running else {}
    return status | ({"lock": guest.config["lock"]} if "lock" in guest.config else {})


@route("GET /nodes/{node}/{kind}")
def guest_list(fake, p):
    guests = fake.guests.values() if "VM.Audit" in fake.privileges else ()
    return [_status(guest) for guest in guests if (guest.node, guest.kind) == (p["node"], p["kind"])]


@route("GET /nodes/{node}/{kind}/{vmid}/status/current")
def guest_status(fake, p):
    guest = _guest(fake, p)
    return _status(guest) | (
        {"qmpstatus": guest.status, "running-machine": guest.machine} if guest.kind == "qemu" else {}
    )


@route("GET /nodes/{node}/{kind}/{vmid}/config")
def config(fake, p):
    guest = _guest(fake, p)
    return guest.config | (guest.snapshots[p["snapshot"]] if "snapshot" in p else {})


@route("GET /nodes/{node}/{kind}/{vmid}/rrddata")
def guest_past(fake, p):
    guest = _guest(fake, p)
    sizes = {"maxcpu": guest.cores, "maxmem": guest.maxmem}
    if not guest.running:
        return _past(fake, p, lambda t: sizes)
    mem = (
        {"mem": guest.mem // 2, "memhost": guest.mem}
        if (fake.release, guest.kind) == (9, "qemu")
        else {"mem": guest.mem}
    )
    return _past(fake, p, lambda t: sizes | mem | {"cpu": guest.cpu * daily_rhythm(t) / guest.cores})


@route("GET /nodes/{node}/{kind}/{vmid}/migrate")
def preconditions(fake, p):
    guest = _guest(fake, p)
    _may_migrate(fake, guest)
    others = {name: {} for name in fake.nodes if name != guest.node}
    if guest.kind == "lxc":
        return {
            "running": int(guest.running),
            "allowed-nodes": list(others),
            "not-allowed-nodes": {},
        } | guest.preconditions
    reply = {
        "running": int(guest.running),
        "allowed_nodes": list(others),
        "not_allowed_nodes": others,
        "local_disks": [],
    }
    reply |= {"local_resources": [key for key in guest.config if key.startswith("hostpci")], "mapped-resources": []}
    if fake.release >= 9:
        reply |= {"has-dbus-vmstate": 1, "dependent-ha-resources": fake.partners(guest.sid, "positive")}
    return reply | guest.preconditions


@route("POST /nodes/{node}/{kind}/{vmid}/migrate")
def migrate(fake, p):
    if root_only := p.keys() & {"force", "migration_type", "migration_network"}:
        raise HttpError(
            400, "Parameter verification failed.", dict.fromkeys(root_only, "Only root may use this option.")
        )
    if p["target"] == p["node"]:
        raise HttpError(400, "Parameter verification failed.", {"target": "target is local node."})
    if p["target"] not in fake.nodes:
        raise HttpError(500, f"no such cluster node '{p['target']}'")
    guest = _guest(fake, p)
    _may_migrate(fake, guest)
    if guest.running and guest.kind == "qemu" and p.get("online") != "1":
        raise HttpError(500, "can't migrate running VM without --online")
    if guest.running and guest.kind == "lxc" and p.get("restart") != "1":
        raise HttpError(500, "can't migrate running container without --online or --restart")
    return fake.workers.migrate(guest, p["target"], fake.token_id)
