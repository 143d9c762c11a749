"""A rule, and the domains that its scope names, as a cluster file or the configuration writes them."""

import re
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from crsd.files.validation import Count, shown
from crsd.model.cluster import NODE_SCOPE, Label, Name, Rule
from crsd.model.errors import InputError
from crsd.model.words.text import split_list

_SID = re.compile(r"(?:vm:|ct:)?[0-9]+")


def _vmid_as_text(guest: object) -> object:
    return str(guest) if type(guest) is int and 0 < guest < 10**9 else guest


def tidy_domains(domains: object) -> object:
    """A node's `domains` with each name as text, since racks are often numbered."""
    if not isinstance(domains, dict):
        raise ValueError(f'must be a table such as {{ rack = "r1" }}, not {shown(domains)}')
    if NODE_SCOPE in domains:
        raise ValueError(f'cannot have the key "{NODE_SCOPE}", which is the scope of the node itself')
    return {scope: str(name) if type(name) is int else name for scope, name in domains.items()}


DomainsEntry = Annotated[dict[Name, Name], BeforeValidator(tidy_domains)]


class RuleEntry(BaseModel):
    """One entry of `rules`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    type: Literal["together", "apart", "nodes"]
    guests: tuple[Annotated[Name, BeforeValidator(_vmid_as_text)], ...] = ()
    pool: Label = ""
    tag: Label = ""
    strict: bool = True
    nodes: dict[Name, Annotated[Count, Field(ge=-(10**9), le=10**9)]] = {}
    failback: bool = True
    name: Label = ""
    scope: Name = NODE_SCOPE

    @field_validator("guests", mode="before")
    @classmethod
    def _one_guest_each(cls, guests: object) -> object:
        """Split 'vm:100, vm:101'. Any other text may be one guest's name."""
        if not isinstance(guests, list):
            return guests
        each = list[object]()
        for item in guests:
            parts = split_list(item) if isinstance(item, str) else []
            if parts and parts != [item] and all(map(_SID.fullmatch, parts)):
                each += [part for part in dict.fromkeys(parts) if part not in guests and part not in each]
            else:
                each.append(item)
        return each

    @field_validator("nodes", mode="before")
    @classmethod
    def _equal_priorities(cls, nodes: object) -> object:
        if isinstance(nodes, list) and all(isinstance(name, str) for name in nodes):
            return dict.fromkeys(nodes, 0)
        return nodes

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.type == "nodes" and "nodes" not in self.model_fields_set:
            raise InputError("is missing: give each node its priority, or list their names", place="nodes")
        if self.type != "nodes" and self.nodes:
            raise InputError('belongs to a rule of type "nodes": write that as a rule of its own', place="nodes")
        if self.type == "nodes" and self.scope != NODE_SCOPE:
            raise InputError('belongs to a rule of type "apart" or "together": list the nodes instead', place="scope")
        given = [key for key in ("guests", "pool", "tag") if getattr(self, key)]
        if not given:
            cause = "cannot be empty" if "guests" in self.model_fields_set else "is missing"
            raise InputError(f"{cause}: list the rule's guests, or give a pool or a tag", place="guests")
        if len(given) > 1:
            raise InputError(f"cannot stand beside {given[0]}: write a rule for each", place=given[1])
        if twice := [word for word, times in Counter(self.guests).items() if times > 1]:
            raise InputError(f"names {twice[0]!r} twice", place="guests")
        return self

    def rule(self) -> Rule:
        """The rule that it states."""
        return Rule(**dict(self))
