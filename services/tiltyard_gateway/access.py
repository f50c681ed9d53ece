"""Who is calling."""

import secrets
from dataclasses import dataclass
from typing import Literal

from fastapi import HTTPException


@dataclass(frozen=True)
class Caller:
    name: str
    role: Literal["admin", "worker"]


@dataclass(frozen=True, repr=False)
class Keys:
    admin: str
    workers: str

    def identify(self, key: str | None) -> Caller:
        if key and secrets.compare_digest(key.encode(), self.admin.encode()):
            return Caller("admin", "admin")
        if key and secrets.compare_digest(key.encode(), self.workers.encode()):
            return Caller("worker", "worker")
        problem = "The key is not valid" if key else "Send a key, as `Authorization: Bearer KEY`"
        detail = f"{problem}. The admin key is in connection.json, in the server's home."
        raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})
