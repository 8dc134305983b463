"""The git commit that a run is made from."""

import re
import subprocess


def current_commit() -> str | None:
    """Of the working directory, followed by `-dirty` if tracked files have changed. None outside git."""
    command = "git --no-optional-locks status --porcelain=v2 --branch --no-ahead-behind --untracked-files=no"
    try:
        status = subprocess.run(
            command.split(), stdin=subprocess.DEVNULL, capture_output=True, timeout=2
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"^# branch\.oid (\w+)$", status, re.MULTILINE)
    return found and found[1].decode() + ("-dirty" if re.search(rb"^[^#\n]", status, re.MULTILINE) else "")
