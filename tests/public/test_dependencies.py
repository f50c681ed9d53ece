"""What the code imports, held against what the project declares."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.commands import ROOT


def imported_names():
    for file in (*ROOT.glob("libs/**/*.py"), *ROOT.glob("services/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


NAMES = set(imported_names())


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    packages = {name.partition(".")[0] for name in NAMES if not name.startswith("tiltyard")} - sys.stdlib_module_names
    providers = packages_distributions()
    assert [name for name in packages if declared.isdisjoint(map(canonicalize_name, providers[name]))] == []


def test_nothing_private_is_imported():
    assert [name for name in NAMES if any(part.startswith("_") for part in name.split("."))] == []
