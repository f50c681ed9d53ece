"""Checks a file's bytes against its declaration as they pass."""

import hashlib
from collections.abc import AsyncIterator

from tiltyard.errors import PermanentError
from tiltyard.uploads import UploadFile
from tiltyard_gateway.errors import TooLarge
from tiltyard_process.tasks import deadline

IDLE_SECONDS = 60.0
"""A file may take any time, but a sender that is silent for this long has gone, and must not keep its lease."""


def require_declared_size(name: str, file: UploadFile, size: int) -> None:
    if size > file.size:
        raise TooLarge(f"{name} was declared with {file.size:,} bytes, and more were sent. Declare it again.")
    if size < file.size:
        raise PermanentError(f"{name} was declared with {file.size:,} bytes, and only {size:,} were sent.")


async def verified(name: str, file: UploadFile, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Pass the chunks on, and raise rather than end if they are not the file. No byte past its size is passed on."""
    hasher = hashlib.sha256()
    received = 0
    while (chunk := await _next_chunk(name, chunks)) is not None:
        received += len(chunk)
        if received > file.size:
            break
        hasher.update(chunk)
        yield chunk
    require_declared_size(name, file, received)
    if hasher.hexdigest() != file.sha256:
        raise PermanentError(
            f"{name} does not have the SHA-256 that was declared, so it was not kept. "
            "If it was still being written, upload it again once it is whole."
        )


async def _next_chunk(name: str, chunks: AsyncIterator[bytes]) -> bytes | None:
    async with deadline(IDLE_SECONDS, f"The wait for more of {name}"):
        return await anext(chunks, None)
