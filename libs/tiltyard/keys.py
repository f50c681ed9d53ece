"""Keys to the gateway, and what each may do."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, field_validator

from tiltyard.arenas import ArenaName
from tiltyard.validation import Input, ignore_case

KeyRole = Literal["admin", "developer", "app"]
KeyName = Annotated[str, Field(pattern=r"^\w[\w.@+-]{0,63}$")]
Limit = Annotated[int, Field(ge=1, lt=2**31)]

MAX_NAMESPACES = 1000


class Access(BaseModel, frozen=True):
    """What a submission from a developer's key may read. Of folders, only those that the operator allows."""

    namespaces: list[str] | None = None


class KeyRequest(Input):
    name: KeyName
    role: KeyRole = "developer"
    owner: KeyName | None = Field(default=None, description="Whose submissions are its own; by default its name")
    max_live: Limit | None = Field(default=None, description="Most pending and deployed submissions of its owner")
    requests_per_minute: Limit | None = None
    namespaces: list[KeyName] | None = Field(
        default=None,
        max_length=MAX_NAMESPACES,
        description="The hub's users and organizations it may read, with the server's token. Null: what is public",
    )
    one_voter: bool = Field(default=False, description="All its owner's votes count as one voter's, whatever they name")
    upload_quota_gb: float | None = Field(
        default=None, ge=0, le=1e6, description="Most that its owner's uploads may take; by default the operator's"
    )
    arena: ArenaName | None = Field(default=None, description="It reaches no other arena, and this is its default")

    @field_validator("name", "owner")
    @classmethod
    def _refuse_built_in_names(cls, name: str | None) -> str | None:
        if name in ("admin", "worker"):
            raise ValueError(f"{name!r} belongs to a built-in key: choose another")
        return name

    _ignore_case = field_validator("role", mode="before")(ignore_case)


class Key(BaseModel, frozen=True):
    name: str
    role: KeyRole
    owner: str
    max_live: int | None = None
    requests_per_minute: int | None = None
    namespaces: list[str] | None = None
    one_voter: bool = False
    upload_quota_gb: float | None = None
    arena: str | None = None
    created: datetime
    revoked: datetime | None = None


class NewKey(Key, frozen=True):
    key: str = Field(description="Shown only once: the gateway keeps its hash")
