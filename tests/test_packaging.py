import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import evalnest.actors
import evalnest.kernel
import evalnest.providers

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_the_whole_tree(tmp_path):
    source = tmp_path / "source"
    for folder in ("evalnest", "kernel", "actors", "providers"):
        shutil.copytree(
            ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    mapped = {"evalnest": "", "kernel": "evalnest/", "actors": "evalnest/", "providers": "evalnest/"}
    tree = {
        prefix + path.relative_to(source).as_posix()
        for folder, prefix in mapped.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    subprocess.run(
        [sys.executable, "-m", "build", "-nxw", "-o", tmp_path, source], check=True, capture_output=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == tree


def test_every_public_name_exists():
    for module in (evalnest, evalnest.kernel, evalnest.actors, evalnest.providers):
        assert all(getattr(module, name) is not None for name in module.__all__)
