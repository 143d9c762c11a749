"""The cluster file."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter

from crsd.model.cluster import Cluster, Name, Rule
from crsd.model.documents import read_document

FORMAT = 1


class RuleEntry(BaseModel):
    """A rule as a cluster file or the configuration writes it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["together", "apart", "nodes"]
    guests: tuple[Name, ...]
    strict: bool = True
    nodes: dict[Name, int] = {}
    failback: bool = True
    name: str = ""

    def rule(self) -> Rule:
        """The rule that it states."""
        return Rule(self.type, self.guests, self.strict, self.nodes, self.failback, self.name)


def parse_cluster(data: object, file: object = "") -> Cluster:
    """The cluster in a cluster file's data."""
    return TypeAdapter(Cluster).validate_python(data)


def load_cluster(path: str | Path) -> Cluster:
    """The cluster in a JSON or TOML file."""
    return parse_cluster(read_document(Path(path), "json"), path)


def dump_cluster(cluster: Cluster) -> dict[str, Any]:
    """A cluster as a cluster file's data."""
    return {"format": FORMAT, **TypeAdapter(Cluster).dump_python(cluster, mode="json", exclude_defaults=True)}
