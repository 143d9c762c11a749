"""A rule, put into words."""

from crsd.model.cluster import NODE_SCOPE, Rule
from crsd.model.words.text import listed


def describe(rule: Rule) -> str:
    """'the apart rule for vm:100, vm:101 (tag crsd-apart-dns)'."""
    members = f"the pool {rule.pool}" if rule.pool else f"the tag {rule.tag}" if rule.tag else listed(rule.guests)
    text = f"the {'' if rule.strict else 'soft '}{rule.type} rule for {members}"
    if rule.type == "nodes":
        text += f" on {listed(sorted(rule.nodes, key=lambda node: (-rule.nodes[node], node)))}"
    elif rule.scope != NODE_SCOPE:
        text += f" by {rule.scope}"
    return f"{text} ({rule.name})" if rule.name else text
