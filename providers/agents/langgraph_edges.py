"""Which edges a LangGraph run traversed. Its stream names the node that starts, and not what led there."""

from collections import defaultdict
from typing import Any


class EdgeTracer:
    """Told of each node's start and end, in order. All nodes of a superstep start before any of them ends."""

    def __init__(self, builder: Any) -> None:
        self._fixed: dict[str, set[str]] = defaultdict(set)
        """By source: where a plain edge or a join leads."""
        self._chosen: dict[str, set[str] | None] = {}
        """By source: where its routers and commands may lead. None is anywhere."""
        joins = [(source, target) for sources, target in builder.waiting_edges for source in sources]
        for source, target in (*builder.edges, *joins):
            self._fixed[source].add(target)
        for name, node in builder.nodes.items():
            ends = [branch.ends for branch in builder.branches.get(name, {}).values()]
            declared = {target for routes in ends for target in (routes or {}).values()}
            self._chosen[name] = None if None in ends else declared | set(node.ends or ())
        self._arrived: dict[str, list[str]] = defaultdict(list)
        self._previous: list[str] = []
        self._ended: list[str] = []
        self._sources: dict[str, list[str] | None] = {}

    def ended(self, node: str) -> None:
        self._ended.append(node)
        for target in self._fixed[node]:
            self._arrived[target].append(node)

    def started(self, node: str) -> list[str] | None:
        """The nodes that led here, or None where parallel branches leave it in doubt."""
        if self._ended:
            self._previous, self._ended, self._sources = list(dict.fromkeys(self._ended)), [], {}
        if node not in self._sources:  # `Send` starts one node many times.
            self._sources[node] = self._find_sources(node) if self._previous else []
        return self._sources[node]

    def _find_sources(self, node: str) -> list[str] | None:
        certain = list(dict.fromkeys(self._arrived.pop(node, ())))
        possible = [
            source
            for source in self._previous
            if source not in certain and ((ends := self._chosen.get(source)) is None or node in ends)
        ]
        if certain:
            return None if possible else certain
        candidates = possible or self._previous
        return candidates if len(candidates) == 1 else None
