"""The uploader: moves a run's files from staging to the artifact store."""
