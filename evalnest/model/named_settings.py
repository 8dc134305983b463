"""The prompts and settings that code names, and reads from a file or the environment only while it runs.

They are told by their names. Other files and variables hold state, such as a log, and running changes it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

MAX_FILES = 1000
"""In a folder of prompts."""

_VARIABLE = re.compile(
    r"(?=[A-Z0-9_]+$)(?!.*_(PORT|HOST|URL|TIMEOUT)$).*(MODEL|DEPLOYMENT|PROMPT|INSTRUCTION|TEMPERATURE)"
).match
_FILE = re.compile(
    r"(prompts?[/\\].*|prompt|instruction|system|template|rubric|policy|config|settings)[^/\\]*"
    r"\.(txt|md|j2|jinja2?|prompty?|ya?ml|toml|ini|json)$",
    re.I,
).search
_FOLDER = re.compile(r"(^|[/\\])prompts?[/\\]?$", re.I).search
_OUTPUT = re.compile(r"(?<![a-z])(logs?|history|cache|seen)\.(txt|json)$", re.I).search
_LONGEST_PATH = 500
_MOST_FOLDERS = 20


def named_settings(texts: Iterable[str], folders: Iterable[Path]) -> Iterator[tuple[str, object]]:
    """The name and content of each that `texts` name. A relative path may start in any of `folders`."""
    texts = sorted(text for text in texts if len(text) <= _LONGEST_PATH and not _OUTPUT(text))
    yield from ((f"${text}", os.environ.get(text)) for text in texts if _VARIABLE(text))
    files = set[Path]()
    paths = [text for text in texts if _FILE(text) or _FOLDER(text)]
    bases = islice(filter(os.path.isdir, sorted(folders)), _MOST_FOLDERS) if paths else ()
    for text, folder in product(paths, [Path(), *bases]):
        # An f-string leaves the separator at the start of its constant part.
        for path in Path(text), folder / text.lstrip("/\\"):
            with suppress(OSError, ValueError):
                found = islice(path.rglob("*.*"), MAX_FILES) if path.is_dir() else [path]
                files.update(each.resolve() for each in found if each.suffix != ".pyc" and each.is_file())
    for file in sorted(files):
        with suppress(OSError):
            yield file.name, file.read_bytes()
