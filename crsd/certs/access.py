"""Which names the broker can know, and its access list."""

import re
from collections.abc import Sequence
from importlib.resources import files

from crsd.files.text import to_text
from crsd.model.errors import InputError
from crsd.settings.schema import LEADER_PREFIX, OPERATOR_PREFIX, VIEWER_PREFIX

MAX_NAME_CHARACTERS = 55
"""A common name has at most 64 characters, with its prefix."""

_VIEWER_BLOCK = """\
# A candidate from before there were viewers would take this one for an agent.
user {identity}
topic deny crsd/v1/default/node/#

"""


def check_names(names: Sequence[str]) -> None:
    """Raises InputError unless each can name a cluster, a node, an operator or a viewer."""
    for name in names:
        if name.startswith(VIEWER_PREFIX):
            raise InputError(f"'{name}' is an identity: give the name without '{VIEWER_PREFIX}'")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
            raise InputError(f"'{name}' is not a name: use letters, digits, '.', '_' and '-'")
        if name.startswith((LEADER_PREFIX, OPERATOR_PREFIX)):
            raise InputError(f"'{name}' is an identity: give the name without '{name.partition('-')[0]}-'")
        if len(name) > MAX_NAME_CHARACTERS:
            raise InputError(f"'{name}' is longer than {MAX_NAME_CHARACTERS} characters")


def access_list(cluster: str, candidates: Sequence[str], viewers: Sequence[str] = ()) -> str:
    """Mosquitto's access list for a cluster with leader candidates on these nodes, and viewers of these names."""
    check_names([cluster, *candidates, *viewers])
    template = to_text(files("crsd.certs").joinpath("acl").read_bytes())
    start = template.index("user leader-NODE")
    blocks = [template[start:].replace("leader-NODE", LEADER_PREFIX + node) + "\n" for node in candidates]
    blocks += [_VIEWER_BLOCK.format(identity=VIEWER_PREFIX + name) for name in viewers]
    return "".join([template[:start], *blocks]).replace("crsd/v1/default/", f"crsd/v1/{cluster}/")
