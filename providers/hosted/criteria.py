"""One criterion of a hosted run, and how a grader in the Evals API's own form becomes one."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve, field, frozen

from evalnest.model import Item, Score, UsageError, Verdict
from evalnest.providers.hosted.inputs import lacking
from evalnest.providers.hosted.rows import FIELDS
from evalnest.providers.hosted.scale import Scale

YES_OR_NO = Scale(0, 1, passes_at=1)

Shortcut = Callable[[Item, Scale], Score | None]


@frozen(eq=False)
class Criterion:
    name: str
    definition: Mapping[str, Any]
    """Its entry in `testing_criteria`."""
    scale: Scale
    fields: tuple[str, ...]
    needs: tuple[str, ...] = ()
    """Inputs besides those that its fields need."""
    shortcut: Shortcut | None = field(default=None, kw_only=True)
    shares_pass_mark: bool = field(default=True, kw_only=True)
    """The service passes at the same mark, so a verdict that differs shows that the scale is wrong."""
    optional: bool = field(default=False, kw_only=True)
    """The user did not name it, so a missing input makes it not applicable."""
    by_verdict: bool = field(default=False, kw_only=True)
    """Only the service's pass or fail is read, and one failure among its results decides."""
    fit: Callable[["Criterion", Item], "Criterion"] | None = field(default=None, kw_only=True)
    """Maps its parameters to the fields that suit one item."""

    def screen(self, item: Item) -> Score | None:
        """The item's score if it is known without asking the service, else None."""
        needs = dict.fromkeys([*[need for name in self.fields for need in FIELDS[name].needs], *self.needs])
        return lacking(item, needs) or (self.shortcut(item, self.scale) if self.shortcut else None)

    def qualified(self, score: Score, item: Item) -> Score:
        """The service is sent one reference, so its failure says nothing of the item's others."""
        if score.verdict is Verdict.FAIL and item.references and "expected_output" in self.fields:
            why = f"it failed against expected_output, and Foundry reads no other references: {score.reason}"
            return Score.not_measured(why, provenance=score.provenance)
        return score

    def rescaled(self, scale: Scale | None) -> "Criterion":
        return self if scale is None else evolve(self, scale=scale, shares_pass_mark=False)


_TEMPLATE = re.compile(r"\{\{\s*(\w+)\.(\w+)")
_LOOKUP = re.compile(r"""\b(item|sample)(?:\[|\.get\()\s*["'](\w+)""")


def grader(given: Mapping[str, Any], scales: Mapping[str, Scale]) -> Criterion:
    """A grader as the Evals API defines it. The fields that it reads are the inputs that it needs."""
    if not isinstance(given, Mapping) or not all(isinstance(given.get(key), str) for key in ("type", "name")):
        raise UsageError(f"{given!r:.80} is no grader; give a dict with at least a type and a name")
    name = given["name"]
    text = re.sub(r"\{\{\s*sample\.output_text\s*\}\}", "{{item.response}}", json.dumps(given, default=list))
    definition = json.loads(text)
    read = (
        _LOOKUP.findall(definition.get("source", ""))
        if definition["type"] == "python"
        else _TEMPLATE.findall(text)
    )
    for space, key in read:
        if space != "item" or key not in FIELDS:
            raise UsageError(f"grader {name!r} reads {space}.{key}; an item has {', '.join(FIELDS)}")
    fields = tuple(dict.fromkeys([key for _, key in read] or ["response"]))
    if name in scales:
        return Criterion(name, definition, scales[name], fields, shares_pass_mark=False)
    if definition["type"] in ("string_check", "label_model"):
        return Criterion(name, definition, YES_OR_NO, fields)
    if definition["type"] not in ("score_model", "text_similarity", "python"):
        raise UsageError(
            f"the scale of {name!r} is unknown; declare it, as in scales={{{name!r}: Scale(1, 5)}}"
        )
    bounds, mark = definition.get("range", (0, 1)), definition.get("pass_threshold")
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise UsageError(f"the range of grader {name!r} is {bounds!r}; give two numbers")
    return Criterion(
        name, definition, Scale(*bounds, passes_at=mark), fields, shares_pass_mark=mark is not None
    )
