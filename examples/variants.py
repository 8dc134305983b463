"""Choosing among three variants of an agent, on quality and cost. It needs no key.

Run: python examples/variants.py
"""

from evalnest import Case, Reply, Telemetry, Usage, experiment_sync, metrics

CASES = [
    Case(f"What is {a} times {b}?", id=f"{a}x{b}", expected_output=a * b)
    for a in range(2, 14)
    for b in range(2, 14)
]


def stand_in(largest: int, tokens: int, dollars_per_million: float):
    """A model that knows its tables up to `largest`, and spends `tokens` on an answer."""

    async def agent(query: str) -> Reply:
        a, b = (int(word.strip("?")) for word in query.split() if word[0].isdigit())
        usage = Usage(20, tokens, cost=(20 + tokens) * dollars_per_million / 1e6)
        return Reply(str(a * b if max(a, b) <= largest else a * b + 1), telemetry=Telemetry(usage=usage))

    return agent


AGENTS = {
    "large": stand_in(13, 200, 10.0),
    "large, terse": stand_in(13, 20, 10.0),
    "small": stand_in(9, 20, 0.6),
}

if __name__ == "__main__":
    comparison = experiment_sync(CASES, [metrics.equals()], agents=AGENTS)
    comparison.write("runs/variants.html")
    as_good = [name for name in comparison.best if comparison.runs[name].differences.verdict == "pass"]
    print("No other variant beats these on both quality and cost:", "; ".join(comparison.best))
    print("Of those, no worse than the baseline:", "; ".join(as_good))
    print("The whole table is in runs/variants.html")
