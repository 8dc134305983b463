"""How well a judge's groundedness ranks BEGIN's replies, beside plain word overlap on the same rows.

    python benchmarks/judge_begin.py begin-wow-dev.tsv http://127.0.0.1:8080/v1 --model smollm2

The file is the Wizard of Wikipedia development set of google/BEGIN-dataset.
"""

import argparse
import csv
import random
import re
import time
from collections import Counter

import evalnest
from evalnest import Item, Source, metrics
from evalnest.providers import OpenAIJudge

GROUNDED, UNGROUNDED = "Fully attributable", "Not fully attributable"


def balanced_rows(path, count):
    with open(path, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    chance = random.Random(0)
    return [
        row
        for label in (GROUNDED, UNGROUNDED)
        for row in chance.sample([row for row in rows if row["begin_label"] == label], count // 2)
    ]


def word_overlap(row):
    """The share of the reply's words that the knowledge holds."""
    said, known = (re.findall(r"\w+", row[column].lower()) for column in ("response", "knowledge"))
    return sum(word in known for word in said) / max(len(said), 1)


def auc(grounded, ungrounded):
    wins = [(good > bad) + (good == bad) / 2 for good in grounded for bad in ungrounded]
    return sum(wins) / len(wins)


def show(name, scored):
    sides = [
        [value for row, value in scored if row["begin_label"] == side] for side in (GROUNDED, UNGROUNDED)
    ]
    chance = random.Random(0)
    resampled = sorted(auc(*(chance.choices(side, k=len(side)) for side in sides)) for _ in range(2000))
    low, high = resampled[50], resampled[-51]
    print(f"{name}: AUC {auc(*sides):.3f} (95%: {low:.2f} to {high:.2f}), {len(scored)} rows")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("url")
    parser.add_argument("--model", default="local")
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--cache", help="a folder that keeps the verdicts, so that a stopped run can go on")
    given = parser.parse_args()

    rows = balanced_rows(given.data, given.rows)
    items = [Item(query=row["message"], response=row["response"], context=row["knowledge"]) for row in rows]
    judge = OpenAIJudge(
        given.model,
        base_url=given.url,
        concurrency=given.concurrency,
        cache=given.cache,
        temperature=0,
        max_tokens=300,
    )
    began = time.monotonic()
    report = evalnest.evaluate_sync(items, [Source("judged", [metrics.groundedness(judge)], timeout=900)])
    scores = [result.scores["judged:groundedness"] for result in report.items]
    print(f"{time.monotonic() - began:.0f} s; values: {dict(Counter(score.value for score in scores))}")
    for reason, count in Counter(score.reason for score in scores if score.value is None).items():
        print(f"{count} rows left out: {reason}")

    measured = [
        (row, score.value) for row, score in zip(rows, scores, strict=True) if score.value is not None
    ]
    show("judge", measured)
    show("word overlap", [(row, word_overlap(row)) for row, _ in measured])


if __name__ == "__main__":
    main()
