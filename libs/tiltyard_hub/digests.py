"""Checksums in the hub's two forms: SHA-256 for large files, git's blob id for small ones."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RepoFile:
    size: int
    digest: str | None = None
    """None for a file in a folder."""

    def hasher(self) -> "hashlib._Hash":
        if self.digest and len(self.digest) == 40:
            return hashlib.sha1(f"blob {self.size}\0".encode(), usedforsecurity=False)
        return hashlib.sha256()

    def hash_of(self, path: Path) -> "hashlib._Hash":
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, self.hasher)
