"""Evaluate AI agents with isolated sources and verdicts that never lie."""

import os

import lazy_loader

# Without symlinks, git writes a small text file in place of each linked folder.
if os.path.isfile(os.path.join(os.path.dirname(__file__), "kernel")):
    raise ImportError(
        "this clone of evalnest has no symlinks. On Windows, turn on Developer Mode and clone again with "
        "`git clone -c core.symlinks=true URL`, or run `pip install .` and work in another folder"
    )

# __init__.pyi lists the public names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
