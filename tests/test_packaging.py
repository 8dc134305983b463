import ast
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import evalnest.actors
import evalnest.kernel
import evalnest.providers

ROOT = Path(__file__).parents[1]
LINKED = ("actors", "kernel", "providers")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = [Requirement(line) for line in PROJECT["dependencies"]]
OPTIONAL = [Requirement(line) for lines in PROJECT["optional-dependencies"].values() for line in lines]


def clone(folder, *, symlinks):
    for name in ("evalnest", *LINKED):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "run"):
        shutil.copy(ROOT / name, folder)
    if not symlinks:
        for name in LINKED:
            (folder / "evalnest" / name).unlink()
            (folder / "evalnest" / name).write_text(f"../{name}")
    return folder


def shipped_files():
    """Each source file, by its name in a wheel."""
    return {
        ("evalnest/" if folder in LINKED else "") + path.relative_to(ROOT).as_posix(): path
        for folder in ("evalnest", *LINKED)
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("symlinks", [True, False], ids=["symlinks", "no symlinks"])
def test_the_wheel_holds_the_whole_tree(tmp_path, symlinks):
    source = clone(tmp_path / "source", symlinks=symlinks)
    built = run(sys.executable, "-m", "build", "-nxw", "-o", tmp_path, cwd=source)
    assert built.returncode == 0, built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name for name in names if ".dist-info/" not in name} == shipped_files().keys()


def test_a_clone_without_symlinks_says_how_to_clone(tmp_path):
    clone(tmp_path, symlinks=False)
    for command in ([sys.executable, "-c", "import evalnest"], ["./run", "pytest"]):
        refused = run(*command, cwd=tmp_path)
        assert refused.returncode != 0
        assert "git clone -c core.symlinks=true" in refused.stderr


def test_every_dependency_has_a_lower_bound_that_the_lock_file_meets():
    locked = [Requirement(line) for line in (ROOT / "requirements.lock").read_text().splitlines()]
    for requirement in REQUIRED + OPTIONAL:
        assert {bound.operator for bound in requirement.specifier} & {">=", "=="}, requirement
        pins = [pin for pin in locked if pin.name == canonicalize_name(requirement.name)]
        assert pins or requirement in OPTIONAL, requirement
        assert all(exact.version in requirement.specifier for pin in pins for exact in pin.specifier)


def test_every_required_dependency_is_imported():
    modules = set()
    for path in shipped_files().values():
        if path.suffix == ".py":
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    modules.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    modules.add(node.module)
    owners = packages_distributions()
    used = {canonicalize_name(name) for module in modules for name in owners.get(module.split(".")[0], ())}
    needed = [each.name for each in REQUIRED if not each.marker or each.marker.evaluate()]
    assert [name for name in needed if canonicalize_name(name) not in used] == []


def test_every_public_name_exists():
    for module in (evalnest, evalnest.kernel, evalnest.actors, evalnest.providers):
        assert all(getattr(module, name) is not None for name in module.__all__)
