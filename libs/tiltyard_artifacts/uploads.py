"""Where uploads lie in the artifact store. The gateway writes and removes them, and the quantizer reads them.

A file appears only once it is verified, and a manifest only once all its files have. An owner's uploads share their
files, but no two owners do: knowing a digest gives nobody a way to another's file.
"""

import hashlib
import json

from pydantic import BaseModel

from tiltyard.uploads import UploadFile
from tiltyard_artifacts.store import Artifacts


class UploadManifest(BaseModel, frozen=True):
    owner: str
    files: dict[str, UploadFile]

    @property
    def upload_id(self) -> str:
        listing = sorted((name, file.sha256, file.size) for name, file in self.files.items())
        return _digest(self.owner, listing)[:32]

    def file_id(self, name: str) -> str:
        file = self.files[name]
        return _digest(self.owner, file.sha256, file.size)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _file_folder(file_id: str) -> str:
    """Each file has a folder of its own, whose removal also takes what a killed gateway left half written."""
    return f"uploads/files/{file_id}"


def file_object(file_id: str) -> str:
    return f"{_file_folder(file_id)}/content"


def _manifest_object(upload_id: str) -> str:
    return f"uploads/{upload_id}.json"


async def has_file(artifacts: Artifacts, manifest: UploadManifest, name: str) -> bool:
    return await artifacts.backend.size_of(file_object(manifest.file_id(name))) == manifest.files[name].size


async def remove_file(artifacts: Artifacts, file_id: str) -> None:
    await artifacts.backend.delete(file_object(file_id))
    await artifacts.backend.delete_all(_file_folder(file_id))


async def save_manifest(artifacts: Artifacts, manifest: UploadManifest) -> None:
    await artifacts.backend.put_bytes(_manifest_object(manifest.upload_id), manifest.model_dump_json().encode())


async def load_manifest(artifacts: Artifacts, upload_id: str) -> UploadManifest | None:
    content = await artifacts.backend.get_bytes(_manifest_object(upload_id))
    return None if content is None else UploadManifest.model_validate_json(content)


async def remove_manifest(artifacts: Artifacts, upload_id: str) -> None:
    await artifacts.backend.delete(_manifest_object(upload_id))
