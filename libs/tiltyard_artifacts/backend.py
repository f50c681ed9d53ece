"""What the store needs of a folder or a bucket. An object appears whole or not at all."""

from pathlib import Path
from typing import Protocol


class Backend(Protocol):
    location: str

    async def put_file(self, name: str, source: Path) -> None: ...

    async def put_bytes(self, name: str, content: bytes) -> None: ...

    async def get_bytes(self, name: str) -> bytes | None: ...

    async def get_file(self, name: str, spare: Path) -> Path:
        """A local path of the object: its own if it has one, else `spare` after a download. It may be missing."""

    async def delete(self, name: str) -> None:
        """Deleting what is not there is no error."""

    async def delete_all(self, folder: str) -> None: ...
