"""Who is calling. Keys are kept as hashes: each is 192 random bits, so a plain SHA-256 cannot be guessed back."""

import hashlib
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from fastapi import HTTPException
from sqlalchemy import select, update

from tiltyard.keys import Access, Key, KeyRequest, KeyRole, NewKey
from tiltyard.records import Record
from tiltyard_db import Database
from tiltyard_db.database import insert_if_new
from tiltyard_db.tables import api_keys

Role = KeyRole | Literal["worker"]


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    terms: Key | None = None
    """None for the two built-in keys."""

    @property
    def owner(self) -> str:
        return self.terms.owner if self.terms else self.name

    @property
    def max_live(self) -> int | None:
        return self.terms.max_live if self.terms else None

    @property
    def access(self) -> Access | None:
        return Access(namespaces=self.terms.namespaces) if self.terms and self.role != "admin" else None

    def sees(self, record: Record) -> bool:
        return self.role != "developer" or record.developer_uid == self.owner


def _hashed(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Keys:
    admin: str = field(repr=False)
    workers: str = field(repr=False)
    database: Database

    async def identify(self, key: str | None) -> Caller:
        if key and secrets.compare_digest(_hashed(key), _hashed(self.admin)):
            return Caller("admin", "admin")
        if key and secrets.compare_digest(_hashed(key), _hashed(self.workers)):
            return Caller("worker", "worker")
        problem = "Send a key, as `Authorization: Bearer KEY`"
        if key:
            async with self.database.read() as connection:
                kept = await connection.scalar(select(api_keys.c.terms).where(api_keys.c.sha256 == _hashed(key)))
            if kept and not (terms := Key.model_validate_json(kept)).revoked:
                return Caller(terms.name, terms.role, terms)
            problem = "The key has been revoked" if kept else "The key is not valid"
        detail = f"{problem}. The operator makes keys with `tiltyard keys create`."
        raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})

    async def create(self, wanted: KeyRequest) -> NewKey:
        if wanted.namespaces is not None and wanted.role != "developer":
            raise HTTPException(422, "namespaces: only a developer's key can be held to namespaces")
        terms = Key(**dict(wanted) | {"owner": wanted.owner or wanted.name}, created=datetime.now(UTC))
        key = f"ty{secrets.token_hex(24)}"
        row = {"name": terms.name, "sha256": _hashed(key), "terms": terms.model_dump_json()}
        async with self.database.write() as connection:
            if not (await connection.execute(insert_if_new(connection, api_keys), row)).rowcount:
                detail = f"There is a key named {terms.name}. Choose another name, with `--owner {terms.owner}`."
                raise HTTPException(409, detail)
        return NewKey(**dict(terms), key=key)

    async def all(self) -> list[Key]:
        async with self.database.read() as connection:
            kept = await connection.scalars(select(api_keys.c.terms).order_by(api_keys.c.name))
        return [Key.model_validate_json(terms) for terms in kept]

    async def revoke(self, name: str) -> Key:
        if not (terms := next((terms for terms in await self.all() if terms.name == name), None)):
            raise HTTPException(404, f"There is no key {name[:80]!r}. `tiltyard keys list` shows the names.")
        terms = terms.model_copy(update={"revoked": terms.revoked or datetime.now(UTC)})
        async with self.database.write() as connection:
            await connection.execute(update(api_keys).filter_by(name=name).values(terms=terms.model_dump_json()))
        return terms
