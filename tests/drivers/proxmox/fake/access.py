"""A fake cluster with roles, users and tokens, which `pveum` manages. Its replies are not recorded ones."""

import json
import re
import uuid

from tests.drivers.proxmox.fake.proxmox import AUDITOR, FakeProxmox
from tests.drivers.proxmox.fake.routes import answer
from tests.drivers.proxmox.fake.schema import HttpError


class CommandError(Exception):
    pass


def _require(condition, complaint):
    if not condition:
        raise CommandError(complaint)


class ManagedProxmox(FakeProxmox):
    """Its API lets in only the tokens that have been made, with the privileges that they have been granted."""

    def __init__(self, *arguments, **options):
        self.roles = {"PVEAuditor": set(AUDITOR)}
        self.users = {"root@pam": ""}
        self.tokens = {}
        self.unseparated = set()
        self.grants = set()
        """Pairs of a user or a token, and its role on /."""
        super().__init__(*arguments, **options)

    @property
    def access(self):
        return json.dumps([self.roles, self.users, self.tokens, self.grants], default=sorted, sort_keys=True)

    def _held_by(self, holder):
        return set().union(*(self.roles[role] for other, role in self.grants if other == holder))

    def _answer(self, method, path, parameters, authorization):
        token, _, secret = (authorization or "").removeprefix("PVEAPIToken=").partition("=")
        with self.lock:
            if self.tokens.get(token) != secret:
                raise HttpError(401, "invalid token value!")
            self.token_id, self.secret = token, secret
            self.privileges = self._held_by(token.partition("!")[0])
            if token not in self.unseparated:
                self.privileges &= self._held_by(token)
            return super()._answer(method, path, parameters, authorization)

    def command(self, *line):
        """What `pveum` or `pvesh` prints. Raises CommandError."""
        first = next((at for at, word in enumerate(line) if word.startswith("--")), len(line))
        options = dict(zip(line[first::2], line[first + 1 :: 2], strict=True))
        as_json = options.pop("--output-format", "") == "json"
        with self.lock:
            printed = self._run(line[:first], options)
        _require(not options, f"Unknown option: {', '.join(options)}")
        return "" if printed is None else json.dumps(printed) if as_json else "┌─ a table for people ─┐"

    def _run(self, words, options):
        match words:
            case "pvesh", "get", "/cluster/resources":
                self.privileges = set(AUDITOR)
                return answer(self, "GET", "/cluster/resources", {"type": options.pop("--type")})
            case "pveum", "role", *rest:
                return self._role(rest, options)
            case "pveum", "user", "token", *rest:
                return self._token(rest, options)
            case "pveum", "user", *rest:
                return self._user(rest, options)
            case "pveum", "acl", *rest:
                return self._acl(rest, options)
        raise CommandError(f"unknown command {words}")

    def _role(self, words, options):
        match words:
            case ["list"]:
                return [{"roleid": role, "privs": ",".join(sorted(held))} for role, held in self.roles.items()]
            case "add", role if role not in self.roles:
                self.roles[role] = set(options.pop("--privs").split(","))
            case "modify", role if role in self.roles:
                kept = self.roles[role] if options.pop("--append", "0") == "1" else set()
                self.roles[role] = kept | set(options.pop("--privs").split(","))
            case "delete", role if role in self.roles:
                del self.roles[role]
            case _:
                raise CommandError(f"role {words} failed")
        return None

    def _user(self, words, options):
        match words:
            case ["list"]:
                return [{"userid": user} | ({"comment": said} if said else {}) for user, said in self.users.items()]
            case "add", user if user not in self.users:
                self.users[user] = options.pop("--comment", "")
            case "delete", user if user in self.users:
                del self.users[user]
                self.tokens = {token: own for token, own in self.tokens.items() if not token.startswith(f"{user}!")}
            case _:
                raise CommandError(f"user {words} failed")
        return None

    def _token(self, words, options):
        _require(words[1] in self.users, f"no such user ('{words[1]}')")
        token = "!".join(words[1:])
        match words:
            case "list", user:
                own = {each.partition("!")[2]: each for each in self.tokens if each.startswith(f"{user}!")}
                return [{"tokenid": name, "privsep": int(each not in self.unseparated)} for name, each in own.items()]
            case "add", _, name if token not in self.tokens and re.fullmatch(r"[A-Za-z][\w.-]+", name):
                self.tokens[token] = str(uuid.uuid4())
                info = {"privsep": int(options.pop("--privsep", 1)), "comment": options.pop("--comment", "")}
                (self.unseparated.discard if info["privsep"] else self.unseparated.add)(token)
                return {"full-tokenid": token, "info": info, "value": self.tokens[token]}
            case "remove", _, _ if token in self.tokens:
                del self.tokens[token]
            case _:
                raise CommandError(f"token {words} failed")
        return None

    def _acl(self, words, options):
        if words == ["list"]:
            return [{"path": "/", "propagate": 1, "roleid": role, "ugid": holder} for holder, role in self.grants]
        kind, known = ("--tokens", self.tokens) if "--tokens" in options else ("--users", self.users)
        holder, role = options.pop(kind), options.pop("--roles")
        _require(holder in known and role in self.roles and words[1:] == ["/"], f"acl {words} failed")
        {"modify": self.grants.add, "delete": self.grants.discard}[words[0]]((holder, role))
        return None
