"""The privileges that a token needs. Proxmox hides what a token may not see, so too few look like an empty cluster."""

import shlex
from collections.abc import Mapping

from crsd.drivers.proxmox.api import ReadApi
from crsd.drivers.proxmox.values import flag, table
from crsd.settings.schema import Settings

ROLE, USER = "CRSD", "crsd@pve"

# Each with what crsd cannot see or do without it.
TO_READ = {
    "Sys.Audit": "nodes' stats and CPUs, HA, tasks and backup jobs",
    "VM.Audit": "guests",
    "Datastore.Audit": "storage",
    "SDN.Audit": "bridges and SDN zones",
}
TO_MIGRATE = TO_READ | {"VM.Migrate": "Proxmox's own objections to a move, and can migrate nothing"}
FOR_POOLS = {"Pool.Audit": "the guests' pools, which rules and backup jobs can select by"}
OF_ROLE = TO_MIGRATE | FOR_POOLS


def missing_privileges(api: ReadApi, wanted: Mapping[str, str]) -> list[str]:
    """Those that the token does not hold on the whole tree. In the reply, 0 is a privilege that does not propagate."""
    held = table(table(api.get("/access/permissions", path="/")).get("/"))
    return [privilege for privilege in wanted if not flag(held.get(privilege))]


def names_pools(settings: Settings) -> bool:
    """Whether a rule selects by pool, so that crsd cannot do without Pool.Audit."""
    return any(rule.pool for rule in settings.rules)


def grant_commands(token_id: str, role: str) -> str:
    """The commands that give a token a role. With privilege separation, its user must hold that too."""
    user = token_id.rpartition("!")[0]
    return (
        f"pveum acl modify / --users {shlex.quote(user)} --roles {role}\n"
        f"pveum acl modify / --tokens {shlex.quote(token_id)} --roles {role}"
    )
