"""A model's files, from the hub at a pinned commit or from a folder. A repository's code never runs."""

from tiltyard_artifacts.hub.model_files import open_classifier
from tiltyard_artifacts.hub.snapshots import Snapshot, open_snapshot

__all__ = ["Snapshot", "open_classifier", "open_snapshot"]
