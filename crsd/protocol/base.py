"""What all messages share."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

MAX_COUNTER = 2**53
Counter = Annotated[int, Field(ge=0, le=MAX_COUNTER)]
Seconds = Annotated[float, Field(ge=0, le=1e12)]
NONCE = r"[0-9A-Za-z_-]{1,64}"
Nonce = Annotated[str, Field(pattern=f"^{NONCE}$")]
Ceiling = Annotated[float, Field(gt=0, le=1)]
Holder = Annotated[str, Field(max_length=400)]

MAX_DETAIL = 1000
Detail = Annotated[str, Field(max_length=MAX_DETAIL)]


class Message(BaseModel):
    """A message may gain fields within a version, so readers ignore those that they do not know."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, defer_build=True)

    v: Literal[1] = 1

    @classmethod
    def from_json(cls, payload: bytes) -> Self:
        """The message in a payload or a stored file. Raises ValidationError."""
        return cls.model_validate_json(payload)

    def to_json(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class Term(NamedTuple):
    """One leader's term. The holder is its identity and its boot, so a restart is another holder."""

    epoch: int
    holder: str


def holder_of(identity: str, boot: str) -> str:
    """The holder that a sender stands for. The identity comes from the topic, so it cannot be forged."""
    return f"{identity}#{boot}"
