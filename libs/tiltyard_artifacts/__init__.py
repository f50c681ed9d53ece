"""Where a model's files are: on the hub, in staging, or in the artifact store, which is a folder or S3.

An artifact exists once its manifest does, and the manifest is written last.
"""

from tiltyard_artifacts.store import Artifacts, open_artifacts

__all__ = ["Artifacts", "open_artifacts"]
