"""Every setting, with its default. Durations are held in seconds, sizes in bytes and shares as fractions."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from crsd.files.rule_entry import DomainsEntry, RuleEntry
from crsd.files.validation import Count, Format
from crsd.model.cluster import Automation, Name
from crsd.model.needs import Risk
from crsd.model.resources import RESOURCES, Resource, Thresholds
from crsd.model.words.units import Duration, Share, Size
from crsd.settings.addresses import BrokerUrl, HttpUrl, ListenAddress, is_loopback, parse_broker
from crsd.settings.blackout import BlackoutWindow, TimeZone
from crsd.settings.notify import Endpoints
from crsd.settings.web import WebSettings

LEADER_PREFIX, OPERATOR_PREFIX = "leader-", "operator-"
VIEWER_PREFIX = "viewer@"
"""No host name has this form, while a node may well be called viewer-1."""

Mode = Literal["advise", "rules", "auto"]
Usage = Literal["basic", "static", "dynamic"]
Period = Annotated[Duration, Field(ge=0.05)]
Limit = Annotated[Share, Field(gt=0)]


def _not_reserved(node: str) -> str:
    if node.startswith((LEADER_PREFIX, OPERATOR_PREFIX)):
        raise ValueError(f"a node's name cannot begin with {LEADER_PREFIX!r} or {OPERATOR_PREFIX!r}; choose another")
    if node.startswith(VIEWER_PREFIX):
        raise ValueError(f"{node!r} is a viewer's identity, and cannot name a node; choose another")
    return node


def _some_resources(resources: tuple[Resource, ...]) -> tuple[Resource, ...]:
    if not resources:
        raise ValueError('name "cpu", "memory" or both; to balance nothing, set balancer.mode = "rules"')
    return tuple(one for one in RESOURCES if one in resources)


class Section(BaseModel):
    """A table of the configuration file."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Credentials(Section):
    """How one kind of identity proves itself. `{node}` and `{user}` in these are expanded."""

    cert_file: str | None = None
    key_file: str | None = None
    username: str | None = None
    password_file: str | None = None

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file: set both")
        return self


class MqttSettings(Section):
    brokers: Annotated[tuple[BrokerUrl, ...], Field(min_length=1, max_length=9)] = ("mqtt://127.0.0.1:1883",)
    ca_file: str | None = None
    allow_plaintext: bool = False
    agent: Credentials = Field(default_factory=Credentials)
    leader: Credentials = Field(default_factory=Credentials)
    operator: Credentials = Field(default_factory=Credentials)

    @model_validator(mode="after")
    def _encrypted(self) -> Self:
        for url in self.brokers:
            broker = parse_broker(url)
            if not (broker.tls or self.allow_plaintext or is_loopback(broker.host)):
                raise ValueError(f"brokers: {url} is not encrypted: use mqtts://, or set allow_plaintext = true")
        return self


class MigrationSettings(Section):
    bandwidth: Size | None = None
    local_disks: bool = False
    timeout: Period = 3600.0


class LibvirtSettings(Section):
    uri: str = "qemu:///system"
    peer_uri: str = "qemu+tls://{node}/system"
    peers: dict[Name, str] = Field(default_factory=dict)
    encrypt: bool = False
    shared_paths: tuple[Path, ...] = ()
    force_shared_paths: bool = False
    max_throttle: Duration = 300.0


class ProxmoxSettings(Section):
    url: HttpUrl = "https://127.0.0.1:8006"
    token_file: str | None = None
    ca_file: str | None = None
    root: Path = Path("/etc/pve")
    replicated_disks: bool = False
    stale_after: Period = 45.0
    refresh: Period = 60.0
    patience: Period = 90.0
    requests_per_second: Annotated[float, Field(ge=0.1, le=10_000)] = 10.0


class SimSettings(Section):
    cluster_file: Path | None = None
    world_dir: Path | None = None
    migration_time: Period = 1.0
    wander: Share = 0.05


class AgentSettings(Section):
    driver: Literal["auto", "proxmox", "libvirt", "sim"] = "auto"
    interval: Period = 10.0
    listen: ListenAddress = "127.0.0.1:9741"
    migration: MigrationSettings = Field(default_factory=MigrationSettings)
    libvirt: LibvirtSettings = Field(default_factory=LibvirtSettings)
    proxmox: ProxmoxSettings = Field(default_factory=ProxmoxSettings)
    sim: SimSettings = Field(default_factory=SimSettings)


class EtcdSettings(Section):
    endpoints: Annotated[tuple[HttpUrl, ...], Field(min_length=1)] = ("http://127.0.0.1:2379",)
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class LeaderSettings(Section):
    election: Literal["mqtt", "etcd"] = "mqtt"
    lease: Annotated[Duration, Field(ge=1)] = 15.0
    listen: ListenAddress = "127.0.0.1:9742"
    guest_metrics: bool = False
    etcd: EtcdSettings = Field(default_factory=EtcdSettings)


class SteadySettings(Section):
    cpu_high: Limit = 0.8
    memory_high: Limit = 0.9
    pressure_high: Limit = 0.2
    hold: Duration = 60.0
    eagerness: Annotated[Count, Field(ge=1, le=5)] = 3

    @property
    def thresholds(self) -> Thresholds:
        """Where overload begins, under either policy."""
        return Thresholds(self.cpu_high, self.memory_high)


class ProxmoxPolicySettings(Section):
    method: Literal["bruteforce", "topsis"] = "bruteforce"
    threshold: Share = 0.3
    margin: Share = 0.1
    hold: Annotated[Count, Field(ge=0)] = 3


class BalancerSettings(Section):
    mode: Mode = "advise"
    interval: Period = 10.0
    policy: Literal["steady", "proxmox"] = "steady"
    usage: Usage = "dynamic"
    resources: Annotated[tuple[Resource, ...], AfterValidator(_some_resources)] = RESOURCES
    steady: SteadySettings = Field(default_factory=SteadySettings)
    proxmox: ProxmoxPolicySettings = Field(default_factory=ProxmoxPolicySettings)


class Limits(Section):
    memory_ceiling: Limit = 0.9
    cooldown: Duration = 3600.0
    max_attempts: Annotated[Count, Field(ge=1, le=30)] = 3
    backoff: Duration = 300.0
    moves_per_node: Annotated[Count, Field(ge=1, le=16)] = 2
    moves_per_hour: Annotated[Count, Field(ge=0)] = 30
    move_containers: bool = False
    keep_headroom: bool = True
    accept_risks: tuple[Risk, ...] = ()
    blackout: tuple[BlackoutWindow, ...] = ()
    timezone: TimeZone | None = None


class NodeSettings(Section):
    reserve: Size = 0
    domains: DomainsEntry = {}


class GuestSettings(Section):
    automation: Automation = "auto"
    accept_risks: tuple[Risk, ...] = ()


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "console", "json", "journal"] = "auto"


class Settings(Section):
    """The whole configuration. `Settings()` is that of an empty file."""

    format: Format = 1
    cluster: Name = "default"
    node: Annotated[Name, AfterValidator(_not_reserved)] = Field(
        default_factory=lambda: os.uname().nodename.partition(".")[0], validate_default=True
    )
    state_dir: Path = Path("/var/lib/crsd")
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    agent: AgentSettings = Field(default_factory=AgentSettings)
    leader: LeaderSettings = Field(default_factory=LeaderSettings)
    balancer: BalancerSettings = Field(default_factory=BalancerSettings)
    limits: Limits = Field(default_factory=Limits)
    web: WebSettings = Field(default_factory=WebSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    nodes: dict[Name, NodeSettings] = Field(default_factory=dict)
    guests: dict[Name, GuestSettings] = Field(default_factory=dict)
    rules: tuple[RuleEntry, ...] = ()
    notify: Endpoints = ()

    @property
    def wins_headroom(self) -> bool:
        """Whether moves are made to win headroom back. Where guests are only counted, nothing is balanced."""
        return self.limits.keep_headroom and self.balancer.usage != "basic"

    @model_validator(mode="after")
    def _one_order_of_claims(self) -> Self:
        if len(self.mqtt.brokers) > 1 and self.leader.election == "mqtt":
            raise ValueError(
                'mqtt.brokers: several brokers could each elect a leader: set leader.election = "etcd", or name one'
            )
        return self
