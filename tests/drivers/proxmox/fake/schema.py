"""Checks requests against Proxmox's own API schema."""

import functools
import json
import re

from tests.support import shared

FORMATS = {"pve-node": r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"}
TYPES = {"integer": r"[+-]?\d+", "number": r"[+-]?\d+(\.\d+)?", "boolean": "(?i:[01]|true|false|yes|no|on|off)"}
# The schemas at hand are excerpts. crsd sends these requests without parameters.
NOT_IN_THE_EXCERPT = re.compile(
    r"/cluster/(backup|sdn/(vnets|zones)|qemu/custom-cpu-models)|/nodes/[^/]+/(capabilities/qemu/machines|\w+/\d+/snapshot)"
    r"|/cluster/config/qdevice"
)


class HttpError(Exception):
    def __init__(self, status, reason, errors=None):
        self.status, self.reason, self.errors = status, reason, errors


def match_path(template, path):
    """The parameters in a path, or None if it does not fit the template."""
    found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)
    return found and found.groupdict()


class Schema:
    def __init__(self, paths):
        self.paths = paths

    def check(self, method, path, parameters, privileges):
        # `ceph.py` checks its own requests.
        if NOT_IN_THE_EXCERPT.fullmatch(path) or "/ceph/" in path:
            return
        for template, methods in self.paths.items():
            if (in_path := match_path(template, path)) is not None and method in methods:
                definition = methods[method]
                break
        else:
            raise HttpError(501, f"Method '{method} {path}' not implemented")
        permissions = definition["permissions"]
        if "user" not in permissions and not set(permissions["check"][2]) <= privileges:
            _, where, needed = permissions["check"]
            raise HttpError(403, f"Permission check failed ({where.format(**in_path)}, {', '.join(needed)})")
        known, given = definition["parameters"].get("properties", {}), parameters | in_path
        errors = {
            name: "property is missing" for name in known if name not in given and not known[name].get("optional")
        }
        errors |= {name: fault for name, value in given.items() if (fault := _fault(value, known.get(name)))}
        if errors:
            raise HttpError(400, "Parameter verification failed.", errors)


def _fault(value, rule):
    if rule is None:
        return "property is not defined in schema and the schema does not allow additional properties"
    if not re.fullmatch(TYPES.get(rule["type"], ".*"), value):
        return f"type check ('{rule['type']}') failed"
    if value not in rule.get("enum", [value]):
        return "value is not in the enumeration"
    if not re.fullmatch(FORMATS.get(rule.get("format"), ".*"), value):
        return "invalid format"
    if float(rule.get("minimum", "-inf")) > (number := float(value) if rule["type"] in ("integer", "number") else 0):
        return "value is below the minimum"
    return "value is above the maximum" if number > float(rule.get("maximum", "inf")) else None


@functools.cache
def schema_of(version):
    return Schema(json.loads(shared(f"proxmox-data/schema/pve-{version}.json").read_text()))
