"""The tokens of `[[web.tokens]]`."""

import hashlib
import re

from crsd.files.documents import read_text
from crsd.model.errors import InputError
from crsd.model.words.doubts import warn
from crsd.settings.schema import Settings
from crsd.transport.credentials import secret_path
from crsd.web.logins.person import Person

SHORTEST_SAFE = 16
_MAKE_ONE = "make one with `openssl rand -hex 24`"


def fingerprint(secret: str) -> bytes:
    """What a secret is looked up by, so that the time that a look-up takes tells nothing of it."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def read_tokens(settings: Settings) -> dict[bytes, Person]:
    """Each token's holder, by its fingerprint. No message repeats a token."""
    holders: dict[bytes, Person] = {}
    for entry in settings.web.tokens:
        file = secret_path(entry.token_file, settings)
        token = read_text(file).strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(f"must hold one token, in ASCII and without spaces: {_MAKE_ONE}", file=file)
        if other := holders.get(fingerprint(token)):
            raise InputError(f"holds the same token as that of {other.name!r}: {_MAKE_ONE}", file=file)
        if len(token) < SHORTEST_SAFE:
            warn(f"{file}: a token this short can be guessed: {_MAKE_ONE}")
        holders[fingerprint(token)] = Person(entry.name, entry.role)
    return holders
