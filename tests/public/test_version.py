"""pyproject.toml has the version. The code reads it, and the files that cannot do so must repeat it."""

import re
import tomllib

from tests.support.commands import ROOT, TILTYARD, finished
from tiltyard_process.settings import Settings

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
IMAGE_TAG = re.compile(r"(?:newTag: |tiltyard-[\w$-]+:)(\d[\w.]*)")


async def test_the_command_and_the_default_image_have_the_packages_version():
    assert (await finished(TILTYARD, "--version")).out == f"tiltyard {VERSION}\n", "run `make install-dev`"
    assert Settings().predictor_image == f"tiltyard-workers:{VERSION}"


def test_the_manifests_and_the_manual_name_this_versions_images():
    for file in (*ROOT.glob("k8s/overlays/*/kustomization.yaml"), ROOT / "docs" / "deploy.md"):
        assert set(IMAGE_TAG.findall(file.read_text())) == {VERSION}, file
