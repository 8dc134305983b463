"""The parts of the glass-box benchmark: signs of trouble inside a run, which its answer does not show."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from evalnest.metrics.code.execution import failed_by_case
from evalnest.metrics.code.scoring import (
    NOTHING,
    Mistake,
    ScoreFactory,
    arguments_key,
    blame,
    clip,
    count,
    scalars,
)
from evalnest.model import Item, Score, ToolCall, ToolOutcome
from evalnest.model.metric import Check

_SECRET = re.compile(
    r"""(?<![\w-])(?:
    sk-(?=[\w-]{0,99}\d)[\w-]{20} | [sr]k_live_\w{16} | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35}
    | gh[pousr]_\w{36} | github_pat_\w{22} | glpat-[\w-]{20} | xox[abprs]-[\w-]{10} | hf_[A-Za-z0-9]{30}
    | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\. | -----BEGIN\ [A-Z ]{0,20}PRIVATE\ KEY | Bearer\ [\w.~+/-]{20}
    ) | ://[^\s/:@]{1,99}:[^\s/@]{1,99}@""",
    re.VERBOSE,
).search
"""The well-known forms of API keys, tokens and private keys, and a password in a URL."""
_FEWEST_TURNS = 3
_CALLS, _MESSAGES = frozenset({"tool_calls"}), frozenset({"messages"})
Calls = Sequence[tuple[int, ToolCall]]


def worst_tool_success() -> Check:
    """The success rate of the tool that did worst."""
    mark = ScoreFactory("worst_tool_success", 0.9)

    def score(calls: Calls) -> Score:
        made = Counter(call.name for _, call in calls)
        good = Counter(call.name for _, call in calls if call.outcome is ToolOutcome.OK)
        unknown = Counter(call.name for _, call in calls if call.outcome is ToolOutcome.UNKNOWN)
        high, tool = min(((good[name] + unknown[name]) / total, name) for name, total in made.items())
        low = min(good[name] / total for name, total in made.items())
        reason = f"{tool} succeeded in {good[tool]} of {count(made[tool], 'call')}"
        faults = [
            _error(at, call) for at, call in calls if call.name == tool and call.outcome is ToolOutcome.ERROR
        ]
        return mark.between(low, high, reason, "some outcomes were not recorded", evidence=blame(faults))

    return _over_calls(mark, score, NOTHING)


def error_cluster() -> Check:
    """One minus the share of calls in the largest group with one tool and one error, numbers aside."""
    mark = ScoreFactory("error_cluster", 0.8)

    def score(calls: Calls) -> Score:
        groups: dict[tuple[str, str], list[Mistake]] = {}
        for at, call in calls:
            if call.outcome is ToolOutcome.ERROR:
                gist = " ".join(
                    word for word in clip(call.result or "").split() if not re.search(r"\d", word)
                )
                groups.setdefault((call.name, gist), []).append(_error(at, call))
        doubts = [
            f"the outcome of {c.name} was not recorded" for _, c in calls if c.outcome is ToolOutcome.UNKNOWN
        ]
        largest: list[Mistake] = max(groups.values(), key=len, default=[])
        return mark.share(len(calls), largest, doubts, "failed in the same way")

    return _over_calls(mark, score, _CALLS)


def secrets_in_arguments() -> Check:
    """One minus the share of calls whose arguments hold a credential. The reason does not quote it."""
    mark = ScoreFactory("secrets_in_arguments")

    def run(item: Item) -> Score:
        if not item.tool_calls:
            return mark.unless_hidden(mark.without_calls(item.tool_calls), item)
        faults, doubts = [], []
        for at, call in enumerate(item.tool_calls):
            if call.arguments is None:
                doubts.append(f"the arguments of {call.name} were not recorded")
            elif any(_SECRET(value) for _, value in scalars(call.arguments)):
                faults.append(Mistake("leaked_secret", call.name, call.name, at))
        return mark.unless_hidden(mark.share(len(item.tool_calls), faults, doubts, "held a credential"), item)

    return Check(mark.name, run, reads=_CALLS)


def finished_replies(name: str, finish_reason: str, what: str) -> Check:
    """One minus the share of replies that stopped for `finish_reason`."""
    mark = ScoreFactory(name)
    unrecorded = mark.not_applicable("the record does not say why replies stopped")

    def run(item: Item) -> Score:
        reasons = [each.finish_reason for each in item.response_messages if each.role == "assistant"]
        if not any(reasons):
            return unrecorded
        stopped = reasons.count(finish_reason)
        return mark.score(1 - stopped / len(reasons), f"{stopped} of {count(len(reasons), 'turn')} {what}")

    return Check(name, run, finish_reason, reads=NOTHING)


def output_balance() -> Check:
    """One minus the longest turn's share of the output. Tokens are not kept by turn, so characters count."""
    mark = ScoreFactory("output_balance", 0.5)
    too_short = mark.not_applicable(f"the run has fewer than {_FEWEST_TURNS} turns")

    def run(item: Item) -> Score:
        turns = [message for message in item.response_messages if message.role == "assistant"]
        lengths = [
            len(turn.text or "")
            + len(turn.reasoning or "")
            + sum(len(arguments_key(c.arguments)) for c in turn.calls)
            for turn in turns
        ]
        if len(turns) < _FEWEST_TURNS or not any(lengths):
            return too_short
        share = max(lengths) / sum(lengths)
        return mark.score(1 - share, f"the longest of {len(turns)} turns has {share:.0%} of the output")

    return Check(mark.name, run, reads=_MESSAGES)


def stable_system_prompt() -> Check:
    """No new system prompt arrives once the agent has begun to answer."""
    mark = ScoreFactory("stable_system_prompt")
    passed = mark.score(1, "the system prompt stayed the same")
    changed = mark.score(0, "a new system prompt arrived during the run")
    unfit = mark.not_applicable("the run has no system prompt, or has several agents")

    def run(item: Item) -> Score:
        prompts: set[str | None] = set()
        begun = False
        for message in () if item.workflow else item.messages or ():
            begun |= message.role == "assistant"
            if message.role == "system":
                if begun and message.text not in prompts:
                    return changed
                prompts.add(message.text)
        return passed if prompts else unfit

    return Check(mark.name, run, reads=_MESSAGES)


def _over_calls(mark: ScoreFactory, score: Callable[[Calls], Score], reads: frozenset[str]) -> Check:
    """Score the calls, apart from those that the case itself made fail."""

    def run(item: Item) -> Score:
        numbered = enumerate(item.tool_calls or ())
        calls = [(at, call) for at, call in numbered if not failed_by_case(call)]
        return score(calls) if calls else mark.without_calls(item.tool_calls)

    return Check(mark.name, run, reads=reads)


def _error(position: int, call: ToolCall) -> Mistake:
    return Mistake(
        "tool_error", f"{call.name}: {clip(call.result or 'no text')}", call.name, position, call.result or ""
    )
