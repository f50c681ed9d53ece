import os
from urllib.parse import urlsplit

import pytest

from tiltyard_artifacts import open_artifacts
from tiltyard_artifacts.s3 import S3Backend
from tiltyard_cli.operations.doctor import CHECKS, run_checks
from tiltyard_process.settings import Settings


@pytest.mark.parametrize(
    ("bucket", "endpoint", "expected"),
    [
        ("models", None, "models.s3.eu-south-2.amazonaws.com/a/file"),
        ("our.models", None, "s3.eu-south-2.amazonaws.com/our.models/a/file"),  # No certificate covers its own host.
        ("models", "http://localhost:8333", "localhost:8333/models/a/file"),
    ],
)
async def test_a_url_names_the_buckets_region_or_the_operators_endpoint(monkeypatch, bucket, endpoint, expected):
    """Presigning sends no request."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "secret", "DEFAULT_REGION": "eu-south-2"}
    variables |= {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in (variables | ({"ENDPOINT_URL": endpoint} if endpoint else {})).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    async with open_artifacts(Settings(artifact_url=f"s3://{bucket}")) as artifacts:
        url = urlsplit((await artifacts.download_urls("a", ["file"]))["file"])
    assert url.netloc + url.path == expected


async def test_the_doctor_tries_one(settings, s3_url, monkeypatch):
    async def expired(backend, name, _seconds):
        return await presign(backend, name, -60)

    presign = S3Backend.download_url
    settings = settings.model_copy(update={"artifact_url": s3_url})
    monkeypatch.setattr("tiltyard_cli.operations.doctor.CHECKS", {"artifacts": CHECKS["artifacts"]})
    monkeypatch.setattr("tiltyard_cli.operations.doctor.configure_logging", lambda *_: None)
    [working] = await run_checks(settings)
    assert working.state == "ok", working
    monkeypatch.setattr(S3Backend, "download_url", expired)
    [broken] = await run_checks(settings)
    assert broken.state == "failed" and "A presigned URL" in broken.detail and "Signature" not in broken.detail
