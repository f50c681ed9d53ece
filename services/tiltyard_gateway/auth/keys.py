"""Who is calling. Keys are kept as hashes: each is 192 random bits, so a plain SHA-256 cannot be guessed back."""

import hashlib
import secrets
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import ColumnElement, select, update

from tiltyard.arenas import MAIN
from tiltyard.errors import PermanentError
from tiltyard.keys import Access, Key, KeyRequest, KeyRole, NewKey
from tiltyard.states import SubmissionState
from tiltyard_db import Database
from tiltyard_db.database import insert_if_new
from tiltyard_db.tables import api_keys
from tiltyard_gateway.errors import Conflict, Forbidden, NotFound, Unauthenticated

CallerRole = KeyRole | Literal["worker"]


@dataclass(frozen=True)
class Caller:
    name: str
    role: CallerRole
    key_hash: str = field(repr=False)
    key: Key | None = None
    """Its owner and limits. None for the two built-in keys."""
    named_arena: str | None = None
    """The arena that the request names."""

    @property
    def held_to(self) -> str | None:
        """The only arena that its key reaches, if the key has one."""
        return self.key.arena if self.key else None

    @property
    def arena(self) -> str:
        """The arena that the request is about."""
        return self.named_arena or self.held_to or MAIN

    def reaches(self, arena: str | None) -> bool:
        return self.held_to in (None, arena)

    def naming(self, arena: str | None) -> "Caller":
        if arena and not self.reaches(arena):
            raise Forbidden(f"This key is held to the arena {self.held_to}, and does not reach {arena[:80]!r}.")
        return replace(self, named_arena=arena) if arena else self

    def require_every_arena(self) -> None:
        if self.held_to:
            raise Forbidden(f"This concerns every arena, and this key is held to {self.held_to}.")

    @property
    def owner(self) -> str:
        return self.key.owner if self.key else self.name

    @property
    def revoked(self) -> bool:
        return self.key is not None and self.key.revoked is not None

    @property
    def max_live(self) -> int | None:
        return self.key.max_live if self.key else None

    @property
    def one_voter(self) -> bool:
        return self.key is not None and self.key.one_voter

    @property
    def access(self) -> Access | None:
        return Access(namespaces=self.key.namespaces) if self.key and self.role != "admin" else None

    def can_see(self, record: SubmissionState) -> bool:
        return self.why_not_see(record) is None

    def asks_for(self, record: SubmissionState) -> bool:
        """Whether a list has it. Lists span the arenas, unless the request names one."""
        return self.can_see(record) and self.named_arena in (None, record.arena)

    def why_not_see(self, record: SubmissionState) -> str | None:
        name = record.submission_id
        if not self.reaches(record.arena):
            return f"{name} is in another arena. This key is held to {self.held_to}."
        if self.role == "developer" and record.developer_uid != self.owner:
            return f"{name} is another developer's. This key reaches only its own."
        if self.role == "app" and record.shadow:
            return f"{name} is a shadow, which no app reaches until it enters."
        return None

    def require_role(self, *roles: str) -> None:
        if self.role not in roles:
            named = " or ".join(role for role in roles if role != "worker") or "worker"
            raise Forbidden(f"This needs a key with the role {named}, and this one's is {self.role}.")


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _unauthenticated(problem: str) -> Unauthenticated:
    return Unauthenticated(f"{problem}. The operator makes keys with `tiltyard keys create`.")


@dataclass(frozen=True)
class KeyStore:
    """The two built-in keys, and those that the operator has made."""

    admin: str = field(repr=False)
    workers: str = field(repr=False)
    database: Database

    async def identify(self, secret: str | None) -> Caller:
        if not secret:
            raise _unauthenticated("Send a key, as `Authorization: Bearer KEY`")
        key_hash = hashed(secret)
        for built_in in self._built_in_callers():
            if secrets.compare_digest(key_hash, built_in.key_hash):
                return built_in
        caller = await self._find(api_keys.c.sha256 == key_hash)
        if caller is None:
            raise _unauthenticated("The key is not valid")
        if caller.revoked:
            raise _unauthenticated("The key has been revoked")
        return caller

    async def named(self, name: str) -> Caller | None:
        """The holder of the key with this name, unless it has been revoked. A name is no proof of who is calling."""
        for built_in in self._built_in_callers():
            if built_in.name == name:
                return built_in
        caller = await self._find(api_keys.c.name == name)
        return None if caller is None or caller.revoked else caller

    def _built_in_callers(self) -> list[Caller]:
        return [Caller("admin", "admin", hashed(self.admin)), Caller("worker", "worker", hashed(self.workers))]

    async def _find(self, condition: ColumnElement[bool]) -> Caller | None:
        async with self.database.read() as connection:
            row = (await connection.execute(select(api_keys).where(condition))).first()
        if row is None:
            return None
        key = Key.model_validate_json(row.terms)
        return Caller(key.name, key.role, row.sha256, key)

    async def create(self, request: KeyRequest) -> NewKey:
        if request.namespaces is not None and request.role != "developer":
            raise PermanentError("namespaces: only a developer's key can be held to namespaces")
        if request.one_voter and request.role != "app":
            raise PermanentError("one_voter: only an app's key can be held to one voter")
        if request.upload_quota_gb is not None and request.role == "app":
            raise PermanentError("upload_quota_gb: an app's key cannot upload, so it has no quota")
        limits = request.model_dump(exclude={"owner"})
        key = Key(**limits, owner=request.owner or request.name, created=datetime.now(UTC))
        secret = f"ty{secrets.token_hex(24)}"
        row = {"name": key.name, "sha256": hashed(secret), "terms": key.model_dump_json()}
        async with self.database.write() as connection:
            inserted = await connection.execute(insert_if_new(connection, api_keys), row)
        if not inserted.rowcount:
            raise Conflict(f"There is a key named {key.name}. Choose another name, with `--owner {key.owner}`.")
        return NewKey(**dict(key), key=secret)

    async def all(self) -> list[Key]:
        async with self.database.read() as connection:
            rows = await connection.scalars(select(api_keys.c.terms).order_by(api_keys.c.name))
        return [Key.model_validate_json(row) for row in rows]

    async def within_reach(self, caller: Caller) -> list[Key]:
        return [key for key in await self.all() if caller.reaches(key.arena)]

    async def revoke(self, name: str, caller: Caller) -> Key:
        by_name = {key.name: key for key in await self.within_reach(caller)}
        if name not in by_name:
            raise NotFound(f"There is no key {name[:80]!r}. `tiltyard keys list` shows the names.")
        key = by_name[name]
        revoked = key.model_copy(update={"revoked": key.revoked or datetime.now(UTC)})
        async with self.database.write() as connection:
            await connection.execute(update(api_keys).filter_by(name=name).values(terms=revoked.model_dump_json()))
        return revoked
