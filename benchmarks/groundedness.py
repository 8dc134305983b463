"""How well `EntailmentEvaluator` agrees with people, and how it treats altered replies over JSON results.

    python benchmarks/groundedness.py DATA [--half tuning] [--sets wice,begin,airline] [--cache FILE]

DATA holds labels/wice-dev.jsonl (ryokamoi/wice), labels/begin-wow-dev.tsv (google/BEGIN-dataset) and
tau/gpt-4o-airline.json (sierra-research/tau-bench). It needs the extra `local`. The recipe and the marks were
chosen on the even rows and tasks, so the odd ones are reported by default.
"""

import argparse
import csv
import json
import random
import re
import sqlite3
import time
from collections import Counter
from pathlib import Path

from attrs import evolve

from evalnest import Item, Verdict
from evalnest.providers.local.evaluator import EntailmentEvaluator
from evalnest.providers.local.model import DEFAULT_MODEL, Inference, TransformersModel
from evalnest.providers.local.words import content_words
from evalnest.stats.agreement import LabelledScore, auc
from evalnest.stats.intervals import wilson

AMOUNT = re.compile(r"(?<=\$)\d+(?:,\d{3})*")
ID = re.compile(r"\b(?:HAT\d{3}|[A-Z0-9]{6}|[a-z]+_[a-z_]*\d+)\b")
CABIN = re.compile(r"\b(?:basic economy|economy|business)\b(?! days)", re.IGNORECASE)


class CachedModel:
    """Keeps each pair's probabilities in SQLite, so that a change of recipe reruns only what it changed."""

    def __init__(self, name, path):
        self.name, self.pairs, self.seconds = name, 0, 0.0
        self._db, self._infer = sqlite3.connect(path, timeout=60), None
        self._db.execute("create table if not exists pairs(key primary key, entailment, contradiction)")

    def load(self):
        return self._answers

    def _answers(self, pairs):
        query = "select entailment, contradiction from pairs where key = ?"
        rows = {pair: self._db.execute(query, [repr((self.name, *pair))]).fetchone() for pair in pairs}
        yield from ((pair, Inference(*row)) for pair, row in rows.items() if row)
        if new := [pair for pair, row in rows.items() if not row]:
            self._infer = self._infer or TransformersModel(self.name).load()
            started = time.process_time()
            found = list(self._infer(new))
            self.pairs, self.seconds = self.pairs + len(new), self.seconds + time.process_time() - started
            with self._db:
                for pair, inference in found:
                    self._db.execute(
                        "replace into pairs values(?, ?, ?)", [repr((self.name, *pair)), *inference]
                    )
            yield from found


def wice(data):
    rows = map(json.loads, (data / "labels/wice-dev.jsonl").read_text().splitlines())
    return [(Item(context=row["context"], response=row["response"]), row["label"] == 1) for row in rows]


def begin(data):
    with open(data / "labels/begin-wow-dev.tsv", encoding="utf-8", newline="") as file:
        return [
            (
                Item(context=row["knowledge"], response=row["response"]),
                row["begin_label"] == "Fully attributable",
            )
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        ]


def airline(data, parity, count):
    """A sample of the replies that follow a tool result and hold an amount or an id."""
    replies = [
        run["traj"][: at + 1]
        for run in json.loads((data / "tau/gpt-4o-airline.json").read_text())
        if run["task_id"] % 2 == parity
        for at, message in enumerate(run["traj"])
        if message["role"] == "assistant"
        and not message.get("tool_calls")
        and (AMOUNT.search(message["content"]) or ID.search(message["content"]))
        and any(earlier["role"] == "tool" for earlier in run["traj"][:at])
    ]
    return [Item.from_messages(each) for each in random.Random(0).sample(replies, count)]


def results_only(item):
    return Item(response=item.response, context=[call.result or "" for call in item.tool_calls])


def alter(item, pattern, draw, *, swap=False):
    """Change one amount or id: by one character or, with `swap`, to another one that the reply holds."""
    found = list(pattern.finditer(item.response))
    if not found:
        return None
    chosen = draw.choice(found)
    old = chosen[0]
    if swap:
        if not (others := sorted({each[0] for each in found} - {old})):
            return None
        new = draw.choice(others)
    else:
        at = draw.choice([at for at, character in enumerate(old) if character.isdigit()] or range(len(old)))
        characters = "123456789" if old[at].isdigit() else "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
        new = old[:at] + draw.choice(characters.replace(old[at], "")) + old[at + 1 :]
    return evolve(item, response=item.response[: chosen.start()] + new + item.response[chosen.end() :])


def change_cabin(item, draw):
    """A false word, which no check of values can catch."""
    if not (found := list(CABIN.finditer(item.response))):
        return None
    chosen = draw.choice(found)
    new = "economy" if chosen[0].lower() == "business" else "business"
    return evolve(item, response=item.response[: chosen.start()] + new + item.response[chosen.end() :])


def score(evaluator, items):
    items, size = [item.with_id(str(number)) for number, item in enumerate(items)], evaluator.batch_size
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    return [each for batch in batches for each in evaluator.evaluate(batch).values()]


def percent(part, whole):
    return "{:.0%} ({:.0%} to {:.0%})".format(part / whole, *wilson(part / whole, whole))


def area(values, labels):
    found = auc([LabelledScore(at, *row, row[1]) for at, row in enumerate(zip(values, labels, strict=True))])
    return found.value, found.interval


def overlap(item):
    words = content_words(item.response)
    return len(words & content_words(item.context)) / max(len(words), 1)


def report_labelled(name, rows, evaluator):
    scores = score(evaluator, [item for item, _ in rows])
    scored = [(s.value, overlap(item), label) for s, (item, label) in zip(scores, rows, strict=True)]
    values, overlaps, labels = zip(*scored, strict=True)
    last = area([-1 if value is None else value for value in values], labels)[0]
    print(f"{name}, rows without a value ranked last: {last:.3f}, overlap {area(overlaps, labels)[0]:.3f}")
    scored = [row for row in scored if row[0] is not None]
    print(f"{name}: {len(rows)} rows, {len(scored)} with a value")
    values, overlaps, labels = zip(*scored, strict=True)
    for title, column in (("supported", values), ("word overlap", overlaps)):
        value, (low, high) = area(column, labels)
        print(f"  AUC of {title}: {value:.3f} ({low:.3f} to {high:.3f})")
    draw, gains = random.Random(0), []
    for _ in range(1000):
        values, overlaps, labels = zip(*draw.choices(scored, k=len(scored)), strict=True)
        gains.append(area(values, labels)[0] - area(overlaps, labels)[0])
    gains.sort()
    print(f"  gain, by a paired bootstrap: {gains[25]:+.3f} to {gains[974]:+.3f}")
    decided = [
        (each.verdict is Verdict.PASS, label)
        for each, (_, label) in zip(scores, rows, strict=True)
        if each.verdict in (Verdict.PASS, Verdict.FAIL)
    ]
    right = sum(passed == label for passed, label in decided)
    print(f"  decided {percent(len(decided), len(rows))}, right {percent(right, len(decided))}")
    print(f"  (passed, supported): {dict(sorted(Counter(decided).items()))}")


def report_airline(items, evaluator):
    for title, shape in (
        ("tool results as context", results_only),
        ("whole conversation", lambda item: item),
    ):
        print(f"airline, {title}")
        draw = random.Random(0)
        kinds = {
            "untouched": items,
            "amount altered": [alter(item, AMOUNT, draw) for item in items],
            "id altered": [alter(item, ID, draw) for item in items],
            "amounts swapped": [alter(item, AMOUNT, draw, swap=True) for item in items],
            "cabin changed": [change_cabin(item, draw) for item in items],
        }
        for kind, given in kinds.items():
            scores = score(evaluator, [shape(item) for item in given if item])
            seen = Counter(each.verdict for each in scores)
            shares = ", ".join(f"{verdict} {percent(seen[verdict], len(scores))}" for verdict in Verdict)
            print(f"  {kind}, {len(scores)}: {shares}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--sets", default="wice,begin,airline")
    parser.add_argument("--replies", type=int, default=100, help="how many airline replies to draw")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cache", default=":memory:")
    options = parser.parse_args()
    model, parity = CachedModel(options.model, options.cache), int(options.half == "held-out")
    evaluator = EntailmentEvaluator(model)
    for name in options.sets.split(","):
        model.pairs, model.seconds = 0, 0.0
        if name == "airline":
            report_airline(airline(options.data, parity, options.replies), evaluator)
        else:
            report_labelled(name, {"wice": wice, "begin": begin}[name](options.data)[parity::2], evaluator)
        if model.pairs:
            print(f"  {model.seconds / model.pairs:.2f} s of CPU a claim, over {model.pairs}", flush=True)


if __name__ == "__main__":
    main()
