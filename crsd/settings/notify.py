"""A `[[notify]]` table. Its URL may hold a secret, so no message here repeats what was written."""

import re
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

MAX_ENDPOINTS = 16


def apprise_url(written: object) -> str:
    """The URL without the space around it. Only Apprise can tell whether it knows the service."""
    if not isinstance(written, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*://.*", written.strip()):
        raise ValueError('must be one Apprise URL, such as "mailto://..." or "json://HOST/PATH"')
    return written.strip()


class Endpoint(BaseModel):
    """Where notifications go."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    url: Annotated[SecretStr, BeforeValidator(apprise_url)] | None = None
    url_file: str | None = None

    @model_validator(mode="after")
    def _one_url(self) -> Self:
        if bool(self.url) == bool(self.url_file):
            raise ValueError("needs either url or url_file")
        if self.url_file and "://" in self.url_file:
            raise ValueError("url_file names the file that holds the URL: for the URL itself, use url")
        return self


def _tables(written: object) -> object:
    if not isinstance(written, list | tuple) or not all(isinstance(each, dict | Endpoint) for each in written):
        raise ValueError('must be written [[notify]], with url = "..." on the next line')
    return written


Endpoints = Annotated[tuple[Endpoint, ...], Field(max_length=MAX_ENDPOINTS), BeforeValidator(_tables)]


def endpoint_name(number: int) -> str:
    """What logs and messages call an endpoint: its place in the file."""
    return f"notify[{number}]"
