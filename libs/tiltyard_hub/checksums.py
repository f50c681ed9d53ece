"""Checksums in the hub's two forms: SHA-256 for large files, git's blob id for small ones."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

REMEMBERED_FROM = 100_000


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


def remembered_sha256(path: Path, cache: Path) -> str:
    """A write changes a file's ctime, even if the writer sets its mtime back."""
    facts = path.stat()
    state = f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} "
    if facts.st_size < REMEMBERED_FROM:
        return RepoFile(facts.st_size).hash_of(path).hexdigest()
    note = cache / "digests" / hashlib.sha256(bytes(path.resolve())).hexdigest()
    if note.exists() and (kept := note.read_text()).startswith(state) and len(kept) == len(state) + 64:
        return kept.removeprefix(state)
    digest = RepoFile(facts.st_size).hash_of(path).hexdigest()
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(state + digest)
    return digest
