"""A hosted evaluator as one weighted leaf of a composite. Its items are batched into a few hosted runs.

    python examples/hosted_leaf.py [--items N] [--no-open]

With FOUNDRY_PROJECT_ENDPOINT, FOUNDRY_MODEL and FOUNDRY_API_KEY set, 10 items go to your project.
Otherwise 1,000 go to a scripted stand-in on 127.0.0.1, which plays the service and judges nothing.
"""

import argparse
import os
import webbrowser
from pathlib import Path

import evalnest
from evalnest import Composite, Item, as_metric, metrics
from evalnest.providers import FoundryEvaluator
from evalnest.testing import EvalsService, LoopbackServer


def main(options):
    real = os.environ.get("FOUNDRY_PROJECT_ENDPOINT")
    items = [
        Item(query=f"What is {n} times 7?", response=f"It is {n * 7}.", expected_output=str(n * 7))
        for n in range(options.items or (10 if real else 1000))
    ]
    with LoopbackServer() as server:
        if real:
            subject, foundry = "Arithmetic; relevance by Azure AI Foundry", FoundryEvaluator("relevance")
        else:
            subject = "Arithmetic; relevance by a scripted stand-in, not by Foundry"
            endpoint = EvalsService(server, {"relevance": 4}).endpoint
            foundry = FoundryEvaluator("relevance", endpoint=endpoint, model="scripted", api_key="unused")
        print(subject)
        quality = Composite(
            "quality", [(metrics.contains(), 0.6), (as_metric(foundry, metric="relevance"), 0.4)]
        )
        report = evalnest.evaluate_sync(items, [quality], subject=subject)

    leaves = [result.scores["local:quality"].children[1] for result in report.items]
    runs = {leaf.provenance.run_id for leaf in leaves if leaf.provenance}
    print(f"{report.verdict}: {len(items):,} items in {len(runs)} hosted runs")
    path = Path("runs", "hosted-leaf.html")
    report.write(path)
    print(f"report: {path}")
    if not options.no_open:
        webbrowser.open(path.resolve().as_uri())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, help="how many items to score")
    parser.add_argument("--no-open", action="store_true", help="do not open the report in a browser")
    main(parser.parse_args())
