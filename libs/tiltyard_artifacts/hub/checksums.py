"""Checksums in the hub's two forms: SHA-256 for large files, git's blob id for small ones."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tiltyard_artifacts.store import checksum_of

MIN_CACHED_FILE_BYTES = 100_000
"""A smaller file is hashed each time."""
SHA256_HEX_LENGTH = 64
_GIT_BLOB_ID_LENGTH = 40


@dataclass(frozen=True)
class RepoFile:
    """A file as a repository's listing describes it."""

    size: int
    digest: str | None = None
    """A file in a folder has none."""

    def hasher(self) -> "hashlib._Hash":
        """Start a hash of the same form as `digest`."""
        if self.digest and len(self.digest) == _GIT_BLOB_ID_LENGTH:
            return hashlib.sha1(f"blob {self.size}\0".encode(), usedforsecurity=False)
        return hashlib.sha256()

    def hash_of(self, path: Path) -> "hashlib._Hash":
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, self.hasher)


def cached_sha256(path: Path, cache_dir: Path) -> str:
    """Hash a file, unless it is unchanged since it was last hashed.

    A write changes a file's ctime, even if the writer sets its mtime back.
    """
    stat = path.stat()
    if stat.st_size < MIN_CACHED_FILE_BYTES:
        return checksum_of(path).sha256
    fingerprint = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} "
    cache_file = cache_dir / "digests" / hashlib.sha256(bytes(path.resolve())).hexdigest()
    cached = cache_file.read_text() if cache_file.exists() else ""
    if cached.startswith(fingerprint) and len(cached) == len(fingerprint) + SHA256_HEX_LENGTH:
        return cached.removeprefix(fingerprint)
    digest = checksum_of(path).sha256
    cache_file.parent.mkdir(parents=True, exist_ok=True)
    cache_file.write_text(fingerprint + digest)
    return digest
