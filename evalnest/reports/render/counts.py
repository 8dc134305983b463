"""Text whose counts can lead to the items behind them."""

import re
from collections.abc import Mapping
from typing import Self

from evalnest.reports.render.view import ItemQuery

_NUMBER = r"\d+(?:,\d{3})*"
_WORDS = {
    "passed": "pass",
    "failed": "fail",
    "inconclusive": "inconclusive",
    "unknown": "inconclusive",
    "not applicable": "not_applicable",
}


class CountedText(str):
    """To most formats it is plain text. A page lays out its `parts`, and links those that have a query."""

    parts: list[tuple[str, ItemQuery | None]]

    def __new__(cls, text: str, counts: Mapping[str, ItemQuery] | None = None) -> Self:
        """`counts` has a pattern for each phrase that counts items, with `#` for a number."""
        self, queries, at = super().__new__(cls, text), list((counts or {}).values()), 0
        self.parts = []
        phrases = "|".join(f"({each.replace('#', _NUMBER)})" for each in counts or ())
        for found in re.finditer(rf"(?<![\w,.])(?!0\b)(?:{phrases})\b", text) if phrases else ():
            self.parts += [(text[at : found.start()], None), (found[0], queries[(found.lastindex or 1) - 1])]
            at = found.end()
        self.parts.append((text[at:], None))
        return self


def by_verdict(scope: ItemQuery) -> dict[str, ItemQuery]:
    """For phrases such as "3 failed" and "40 of 60 items passed"."""
    return {f"#(?: of # items?)? {word}": {**scope, "verdict": verdict} for word, verdict in _WORDS.items()}


def by_erasure(scope: ItemQuery) -> dict[str, ItemQuery]:
    """For the note on erased items, which counts them in the whole journal."""
    return {"# items? (?:was|were) erased": {**scope, "erased": "1", "window": ""}}
