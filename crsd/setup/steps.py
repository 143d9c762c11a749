"""The steps that a plan is made of. Each can be cut off anywhere: what it leaves shows the next run what is missing."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from crsd.model.errors import UnavailableError
from crsd.setup.nodes import proxmox
from crsd.setup.nodes.site import Site
from crsd.setup.wanted import places
from crsd.setup.wanted.config import ConfigFile
from crsd.setup.wanted.parts import AGENT, File, Identity, Part
from crsd.setup.wanted.roster import Member, Roster


@dataclass(frozen=True, slots=True)
class Step:
    node: str
    text: str
    apply: Callable[[Site], object] = field(compare=False)


def _short(path: str) -> str:
    return path.removeprefix(f"{places.ETC}/")


def record(node: str, roster: Roster) -> Step:
    def apply(site: Site) -> None:
        site.machines[node].write(places.ROSTER, roster.text_for(node))

    return Step(node, "record the cluster's nodes", apply)


def delete(node: str, what: str, paths: Sequence[str]) -> Step:
    return Step(node, f"delete {what}", lambda site: site.machines[node].call("remove", *paths))


def make_authority(node: str, folder: str) -> Step:
    whose = "the" if folder == places.AUTHORITY else "etcd's"
    return Step(node, f"make {whose} certificate authority", lambda site: site.authority(folder).create())


def revoke(node: str, names: Sequence[str]) -> Step:
    return Step(node, f"revoke {', '.join(names)}", lambda site: site.authority(places.AUTHORITY).revoke(names))


def install(node: str, package: str) -> Step:
    def apply(site: Site) -> None:
        mark = f"{places.INSTALLED}/{package}"
        site.machines[node].call("mark", mark + places.BEGUN)
        site.machines[node].call("install", package)
        site.machines[node].call("adopt", mark)

    return Step(node, f"install {package}", apply)


def _send_package(site: Site, node: str) -> None:
    site.machines[node].call("install_crsd", str(len(site.package)), data=site.package)


def install_crsd(node: str, version: str) -> Step:
    def apply(site: Site) -> None:
        site.machines[node].call("mark", f"{places.INSTALLED}/crsd")
        _send_package(site, node)

    return Step(node, f"install crsd {version}", apply)


def upgrade(node: str, old: str, new: str, units: Collection[str], awaited: Collection[str]) -> Step:
    """The package restarts the daemons. A release that does not come up must not spread to the next node."""

    def apply(site: Site) -> None:
        _send_package(site, node)
        for unit in sorted(units):
            site.machines[node].call("check", unit)
        if silent := site.cluster.await_members(awaited):
            raise UnavailableError(f"the leader no longer hears {' and '.join(silent)}: run `crsd doctor` there")

    return Step(node, f"upgrade crsd from {old} to {'this build of it' if old == new else new}", apply)


def purge(node: str, package: str) -> Step:
    def apply(site: Site) -> None:
        site.machines[node].call("purge", package)
        site.machines[node].call("remove", f"{places.INSTALLED}/{package}")

    return Step(node, f"purge {package}" + ("" if package == "crsd" else ", unless something else uses it"), apply)


def write_config(node: str, config: ConfigFile, text: str, units: Collection[str]) -> Step:
    def apply(site: Site) -> None:
        site.machines[node].mark_stale(units)
        site.machines[node].write(places.CONFIG, config.text.encode(), 0o640 if config.private else 0o644)

    return Step(node, text, apply)


def write_files(node: str, files: Sequence[File], units: Collection[str]) -> Step:
    def apply(site: Site) -> None:
        site.machines[node].mark_stale(units)
        for file in files:
            site.machines[node].write(file.path, file.content(site.trust(file.authority)))

    return Step(node, f"write {', '.join(_short(file.path) for file in files)}", apply)


def certify(node: str, identity: Identity, why: str, units: Collection[str]) -> Step:
    """Only the request and the certificate travel."""

    def apply(site: Site) -> None:
        machine = site.machines[node]
        request = machine.call("request", identity.key)
        signed = site.authority(identity.authority).sign(request, identity.name, identity.hosts, peer=identity.peer)
        machine.mark_stale(units)
        machine.write(identity.certificate, signed)
        machine.call("adopt", identity.key)

    name = _short(identity.certificate)
    return Step(node, f"renew {name} and its key: {why}" if why else f"make {name} and its key", apply)


def make_secret(node: str, path: str, units: Collection[str]) -> Step:
    def apply(site: Site) -> None:
        site.machines[node].mark_stale(units)
        site.machines[node].call("token", path)

    return Step(node, f"make the secret {_short(path)}", apply)


def pveum(node: str, command: proxmox.Command) -> Step:
    return Step(node, " ".join(command), lambda site: site.here.run(*command))


def make_token(node: str, withdrawal: Sequence[proxmox.Command]) -> Step:
    def apply(site: Site) -> None:
        machine = site.machines[node]
        # The old file goes first, since nothing shows whether its secret is that of the token.
        machine.mark_stale([AGENT])
        machine.call("remove", places.TOKEN)
        for command in withdrawal:
            site.here.run(*command)
        machine.write(places.TOKEN, proxmox.new_token(site.here.run, node), 0o600)

    return Step(node, f"make the API token {proxmox.token_id(node)}", apply)


def start(node: str, unit: str, *, again: bool) -> Step:
    return Step(node, f"{'restart' if again else 'start'} {unit}", lambda site: site.machines[node].start(unit))


def stop(node: str, unit: str, why: str = "") -> Step:
    return Step(node, f"stop {unit}{why}", lambda site: site.machines[node].call("stop", unit))


def drop(node: str, part: Part) -> Step:
    """The files go last, since they show that the rest may be there."""
    what = f"the {part.role}'s keys and {'state' if part.state else 'certificates'}"
    return delete(node, what, (*part.state, *part.paths))


def drop_records(node: str) -> Step:
    return Step(node, f"delete {places.RECORDS}", lambda site: site.machines[node].call("forget", places.RECORDS))


def clear_retained(roster: Roster, broker: Member, gone: str) -> Step:
    def apply(site: Site) -> None:
        site.cluster.clear(site.authority(places.AUTHORITY), roster, broker, gone)

    return Step(broker.name, f"clear what the broker retains of {gone}", apply)


def forget(node: str, gone: str, reason: str, awaited: Collection[str] = ()) -> Step:
    def apply(site: Site) -> None:
        site.cluster.await_members(awaited)
        site.cluster.forget(gone, reason)

    return Step(node, f"have the leaders forget {gone}", apply)
