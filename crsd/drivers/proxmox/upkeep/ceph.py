"""Ceph, through Proxmox's API: its health, whether a node's daemons may stop, and the flag `noout`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from crsd.drivers.proxmox.api import Api, ApiError
from crsd.drivers.proxmox.privileges import missing_privileges
from crsd.drivers.proxmox.values import Row, flag, number, rows, table, text, words
from crsd.model.survey import Survey

NOOUT = "/cluster/ceph/flags/noout"
FOR_NOOUT = {"Sys.Modify": "setting Ceph's flag noout"}

_NO_CEPH = re.compile(r"binary not installed|pveceph configuration not initialized")
_HARMLESS_CHECKS = re.compile(
    r"PG_NOT_(DEEP_)?SCRUBBED|RECENT_(MGR_MODULE_)?CRASH|AUTH_INSECURE_\w+|TELEMETRY_CHANGED|MON_CLOCK_SKEW"
    r"|POOL_(APP_NOT_ENABLED|PG_NUM_NOT_POWER_OF_TWO|TOO_(FEW|MANY)_PGS)|TOO_(FEW|MANY)_PGS|MANY_OBJECTS_PER_PG"
    r"|LARGE_OMAP_OBJECTS|BLUESTORE_SLOW_OP_ALERT|BLUEFS_SPILLOVER|DAEMON_OLD_VERSION|OSD_UPGRADE_FINISHED"
)
"""Warnings that say nothing about how many copies of the data are up. A roll waits for any other."""
_HARMLESS_FLAGS = frozenset({"noout", "noscrub", "nodeep-scrub"})
_LACKS_COPIES = frozenset({"degraded", "undersized", "recovering", "recovery_wait", "stale"})


def survey_ceph(api: Api, node: str, *, thorough: bool) -> Survey:
    """What Ceph adds to a node's survey. Silence from it is a fault."""
    try:
        status = table(api.get("/cluster/ceph/status"))
        survey = replace(_health(status), noout=flag(api.get(NOOUT)), sets_noout=not missing_privileges(api, FOR_NOOUT))
        return _with_daemons(survey, api, node) if thorough else survey
    except ApiError as error:
        if error.status == 501 or _NO_CEPH.search(str(error)):
            return Survey()
        return Survey(faults=(f"Ceph does not answer: {error}",))


def switch_noout(api: Api, on: bool) -> bool:
    """False if the token may not."""
    if missing_privileges(api, FOR_NOOUT):
        return False
    api.put(NOOUT, {"value": int(on)})
    return True


def _health(status: Row) -> Survey:
    health = table(status.get("health"))
    checks = {name: table(check) for name, check in sorted(table(health.get("checks")).items())}
    serious = {name: check for name, check in checks.items() if not _is_harmless(name, check)}
    verdict = text(health.get("status"))
    if verdict not in ("HEALTH_OK", "HEALTH_WARN"):
        errors = (_summary(check) for check in serious.values() if check.get("severity") == "HEALTH_ERR")
        return Survey(faults=(f"Ceph reports {verdict or 'no health'}: {'; '.join(errors)}".removesuffix(": "),))
    warnings = [f"Ceph warns of {text(name)}: {_summary(check)}" for name, check in serious.items()]
    return Survey(recoveries=tuple(warnings or _unclean_groups(status)))


def _summary(check: Row) -> str:
    return text(table(check.get("summary")).get("message"))


def _is_harmless(name: str, check: Row) -> bool:
    if name == "OSDMAP_FLAGS":
        return _HARMLESS_FLAGS.issuperset(words(_summary(check).removesuffix(" flag(s) set")))
    return flag(check.get("muted")) or bool(_HARMLESS_CHECKS.fullmatch(name))


def _unclean_groups(status: Row) -> Iterator[str]:
    """The health checks lag behind the placement groups. Data that is merely misplaced has all its copies."""
    for row in rows(table(status.get("pgmap")).get("pgs_by_state")):
        name = text(row.get("state_name"))
        states = name.split("+")
        if "active" not in states or not _LACKS_COPIES.isdisjoint(states):
            yield f"Ceph has {number(row.get('count')) or 0:.0f} placement groups that are {name}"


def _with_daemons(survey: Survey, api: Api, node: str) -> Survey:
    daemons = list(_daemons(table(api.get("/cluster/ceph/metadata")), node))
    survey = replace(survey, has_osds=any(service == "osd" for service, _ in daemons))
    if survey.faults or survey.recoveries:
        return survey
    for service, name in daemons:
        reply = table(api.get(f"/nodes/{node}/ceph/cmd-safety", service=service, id=name, action="stop"))
        if not flag(reply.get("safe")):
            objection = f"Ceph cannot do without {service}.{name}: {text(reply.get('status'))}".removesuffix(": ")
            return replace(survey, objections=(objection,))
    return survey


def _daemons(metadata: Row, node: str) -> Iterator[tuple[str, str]]:
    """Monitors and metadata servers are listed as NAME@HOST, and OSDs as Ceph itself describes them."""
    for service in ("mon", "mds"):
        for key in sorted(table(metadata.get(service))):
            name, _, host = key.rpartition("@")
            if _is_node(host, node):
                yield service, text(name)
    for osd in rows(metadata.get("osd")):
        if _is_node(text(osd.get("hostname")), node):
            yield "osd", text(osd.get("id"))


def _is_node(host: str, node: str) -> bool:
    return host.partition(".")[0].casefold() == node.casefold()
