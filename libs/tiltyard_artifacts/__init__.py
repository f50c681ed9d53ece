"""The artifact store: a folder or S3. An artifact exists once its manifest does, and the manifest is written last."""

from tiltyard_artifacts.store import Artifacts, open_artifacts

__all__ = ["Artifacts", "open_artifacts"]
