"""The view model: a report's content as text and charts, which every format lays out.

Its text has no control characters and is of bounded length. Each format still escapes its own markup.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from attrs import evolve, frozen

from evalnest.analysis.gate import Finding
from evalnest.model import Verdict
from evalnest.stats.tally import Example

_MAX_NAMED = 30

Tone = Literal["pass", "fail", "unknown", "idle", ""]
"""How a value is coloured. `idle` is for what does not apply or count."""

TONES: dict[Verdict, Tone] = {Verdict.PASS: "pass", Verdict.FAIL: "fail", Verdict.INCONCLUSIVE: "unknown"}

ItemQuery = Mapping[str, str]
"""The items behind a count, as fields of the journal's `ItemFilter`."""


class Links(Protocol):
    """Where the parts of a page lead. None is for what the page cannot show."""

    def item(self, shown: str) -> str | None:
        """By the item's id, as the view shows it."""

    def items(self, query: ItemQuery) -> str | None: ...


@frozen
class Bar:
    """A stacked bar of outcomes."""

    passed: int
    failed: int
    unknown: int
    idle: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed + self.unknown + self.idle

    @property
    def parts(self) -> list[tuple[Tone, float, float]]:
        """The tone, start and length of each part, as shares of the whole."""
        amounts: dict[Tone, int] = {
            "pass": self.passed,
            "fail": self.failed,
            "unknown": self.unknown,
            "idle": self.idle,
        }
        # One failure among a million must still show.
        lengths = {tone: max(n / self.total, 0.01) for tone, n in amounts.items() if n}
        parts, start, whole = [], 0.0, sum(lengths.values())
        for tone, length in lengths.items():
            parts.append((tone, start, length / whole))
            start += length / whole
        return parts


@frozen(kw_only=True)
class Gauge:
    """A value on a horizontal scale. All positions are in 0..1."""

    value: float | None
    interval: tuple[float, float] | None = None
    bounds: tuple[float, float] | None = None
    """Where the value could lie, given what is unknown."""
    mark: float | None = None
    tone: Tone = ""


@frozen
class TableCell:
    text: str = ""
    note: str = ""
    tone: Tone = ""
    chart: Bar | Gauge | None = None
    query: ItemQuery | None = None


@frozen
class Table:
    title: str
    head: Sequence[str]
    """A column with an empty name holds charts."""
    rows: Sequence[Sequence[TableCell]]
    note: str = ""
    labels: int = 1
    """How many columns, from the left, hold words. The others hold numbers."""
    brief: int = 0
    """How many of its columns the terminal shows. With 0, it leaves the table out."""
    compact: bool = False
    """Whether the rows are short enough to be laid out in several columns."""
    stacked: bool = False
    """Whether each cell's note and chart belong right under its text."""

    def without_charts(self, columns: int | None = None) -> "Table":
        """With only the first `columns`, if given."""
        kept = [index for index, name in enumerate(self.head[:columns]) if name]
        rows = [[row[index] for index in kept] for row in self.rows]
        return evolve(self, head=[self.head[index] for index in kept], rows=rows)


@frozen(kw_only=True)
class SourceView:
    """One source's status, counts and metrics."""

    name: str
    status: TableCell
    counts: str
    skipped: ItemQuery | None
    problems: Sequence[str]
    run_id: str
    url: str | None
    metrics: Table


@frozen(kw_only=True)
class GroupView:
    """One failure group."""

    id: str
    title: str
    size: str
    """As in "15 calls in 2 cases"."""
    metric: str
    items: int
    share: float
    """Its size, as a share of the largest group's."""
    examples: Sequence[Example]
    query: ItemQuery


@frozen
class AnswerView:
    run: str
    item: str
    value: str
    text: str
    reason: str


@frozen
class ChangeView:
    """A case that changed between two runs."""

    case: str
    query: str
    metric: str
    base: AnswerView
    new: AnswerView

    @property
    def move(self) -> str:
        return f"{self.metric} {self.base.value} → {self.new.value}"


@frozen
class ChangeList:
    title: str
    tone: Tone
    cases: Sequence[ChangeView]
    """The largest changes."""
    total: int

    def others(self, shown: int) -> str:
        """Name the cases after the first `shown`, if there are any."""
        if self.total <= shown:
            return ""
        names = [each.case for each in self.cases[shown : shown + _MAX_NAMED]]
        unnamed = self.total - shown - len(names)
        return "Also " + " and ".join(
            filter(None, [", ".join(names), f"{unnamed:,} more" if unnamed else ""])
        )


@frozen(kw_only=True)
class View:
    title: str
    subject: str
    facts: Sequence[str]
    verdict: Verdict
    headline: str
    lead: str
    """The numbers behind the verdict, in one sentence."""
    outcomes: Bar | None = None
    checks: Sequence[Finding]
    notes: Sequence[str] = ()
    """What else a reader must know to read the verdict rightly."""
    groups: Sequence[GroupView] = ()
    """The largest failure groups, of `group_count`."""
    group_count: int = 0
    changes: Sequence[ChangeList] = ()
    problems: Sequence[str]
    """Problems of the sources, not of the agent. Each appears once."""
    metrics: Table
    sources: Sequence[SourceView] = ()
    tables: Sequence[Table] = ()
    appendix: Sequence[Table] = ()
    """Tables of the judges, and of what the run cost."""
    provenance: Sequence[tuple[str, str]]

    @property
    def heading(self) -> list[str]:
        """The title, the subject and the facts, without the empty ones."""
        return list(filter(None, [self.title, self.subject, *self.facts]))

    @property
    def all_tables(self) -> list[Table]:
        return [self.metrics, *self.tables, *self.appendix]
