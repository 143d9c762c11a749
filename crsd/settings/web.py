"""The `[web]` table: where the console listens, and who may use it."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from crsd.model.cluster import Name
from crsd.model.words.units import Duration
from crsd.settings.addresses import ListenAddress

Role = Literal["viewer", "operator"]


class TokenSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: Name
    role: Role = "viewer"
    token_file: Annotated[str, Field(min_length=1)]


class WebSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    listen: ListenAddress = "127.0.0.1:9743"
    cert_file: str | None = None
    key_file: str | None = None
    hosts: tuple[Name, ...] = ()
    session: Annotated[Duration, Field(ge=1)] = 12 * 3600.0
    tokens: tuple[TokenSettings, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file go together: set both")
        names = [token.name for token in self.tokens]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two tokens are named {twice!r}, and the history could not tell them apart: rename one")
        return self
