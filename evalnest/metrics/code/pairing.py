"""Pairing expected calls with actual ones, one to one. Calls are known here only by their index."""

from collections.abc import Mapping, Sequence

Edges = Sequence[Sequence[int]]
"""For each expected call, the actual calls that would satisfy it."""
Pairs = dict[int, int]
"""From an actual call to the expected call that it satisfies."""
_Trail = tuple[Pairs, "_Trail"] | None


def pair_freely(edges: Edges) -> Pairs:
    """A maximum matching. Taking the first fit is not enough: `f()` may take the call that `f(a=1)` needs."""
    options = dict(enumerate(edges))
    pairs: Pairs = {}
    exhausted: set[int] = set()
    for expected in options:
        _augment(expected, options, pairs, exhausted)
    return pairs


def pair_in_order(edges: Edges, turns: Sequence[int]) -> Pairs:
    """A maximum matching that keeps the expected order, save among calls that share a number in `turns`.

    This is the longest common subsequence, with a free matching inside each turn.
    """
    by_turn: dict[int, dict[int, list[int]]] = {}
    for expected, fitting in enumerate(edges):
        for call in fitting:
            by_turn.setdefault(turns[call], {}).setdefault(expected, []).append(call)
    # best[n] is the most pairs that the turns so far can make with the first n expected calls.
    best: list[tuple[int, _Trail]] = [(0, None)] * (len(edges) + 1)
    for _, options in sorted(by_turn.items()):
        candidates = list(options)
        room = len({call for fitting in options.values() for call in fitting})
        before, previous = best.copy(), -1
        for position, first in enumerate(candidates):
            size, trail = before[first]
            if size == previous and room > 1:
                continue  # the earlier start had as many pairs behind it, and more candidates ahead
            previous = size
            pairs: Pairs = {}
            exhausted: set[int] = set()
            for index in range(position, len(candidates)):
                last = candidates[index]
                if _augment(last, options, pairs, exhausted) and size + len(pairs) > best[last + 1][0]:
                    best[last + 1] = size + len(pairs), (pairs.copy(), trail)
                if len(pairs) == room:
                    break
        for index in range(candidates[0] + 1, len(best)):
            if best[index - 1][0] > best[index][0]:
                best[index] = best[index - 1]
    found: Pairs = {}
    trail = best[-1][1]
    while trail is not None:
        found |= trail[0]
        trail = trail[1]
    return found


def _augment(start: int, options: Mapping[int, Sequence[int]], pairs: Pairs, exhausted: set[int]) -> bool:
    """Give `start` a call, moving others to their alternatives if need be.

    `exhausted` gathers the calls from which a search found no free call. No later search can, either.
    """
    reached_by: dict[int, tuple[int, int | None]] = {}
    queue: list[tuple[int, int | None]] = [(start, None)]
    for expected, held in queue:
        for call in options[expected]:
            if call in reached_by or call in exhausted:
                continue
            reached_by[call] = expected, held
            if call not in pairs:
                vacated: int | None = call
                while vacated is not None:
                    pairs[vacated], vacated = reached_by[vacated]
                return True
            queue.append((pairs[call], call))
    exhausted.update(reached_by)
    return False
