import json
import random

import pytest
from reports.numbers.runs import LOST, crash, report, result

from evalnest.model import Evidence, Provenance, Score, Share, Telemetry, ToolCall, Usage
from evalnest.model.rollup import roll_up
from evalnest.reports import Report, Tally
from evalnest.stats.failure_groups import MAX_GROUPS, OTHER
from evalnest.stats.failures import failure_groups_of, normalise


def sold_out(flight, calls=(0,)):
    text = f"Error: flight {flight} not available"
    return Score(0, evidence=[Evidence(text, text, kind="tool_error", tool="book", calls=calls)])


@pytest.mark.parametrize(
    ("text", "gist"),
    [
        ("Error: flight HAT030 not available on 2024-05-13", "flight not available on …"),
        ("total is $1,375.50, but paid 299", "total is …, but paid …"),
        ("no user 'Ada Byron' at ada@example.com", "no user … at"),
        ("can't find 9f1c2e4a-77aa-4c1b-9d55-0123456789ab", "can't find"),
        ('{"error": {"code": 7, "message": "no seat 14C"}}', "no seat"),
        ('Traceback (most recent call last):\n  File "a.py"\nKeyError: 7\n', "KeyError: …"),
        ("x" * 10**6, "x" * 100 + "…"),
    ],
    ids=lambda text: text[:20],
)
def test_ids_and_numbers_leave_an_error_text(text, gist):
    assert normalise(text) == gist


def test_a_group_counts_calls_items_and_cases():
    items = [result(sold_out(f"NX{n}", (0, 1)), id=f"i{n}", case=f"c{n % 2}") for n in range(5)]
    first, second = report([crash(id="x"), *items, 1, LOST]).failure_groups
    assert first.key == ("local:good", "tool_error", "book", "flight not available")
    assert (first.failures, first.items, first.cases) == (10, 5, 2)
    assert [example.item for example in first.examples] == ["i0", "i1"]
    assert second.key == ("", "agent_error", "", "RuntimeError: boom")
    assert [key.id for key in failure_groups_of(items[0])] == [first.id]


def test_a_judges_wording_does_not_split_a_group_and_a_composite_names_its_part():
    def judged(reason):
        parts = [Score(0.1, reason, name="tone", provenance=Provenance(model="m")), Score(1, name="facts")]
        return {"j:quality": roll_up("quality", parts, [Share(), Share()], threshold=0.9)}

    (group,) = report([judged("It is rude."), judged("Far too curt.")]).failure_groups
    assert (group.key.text, group.items) == ("tone", 2)


def test_endless_reasons_take_bounded_memory_and_hide_no_large_group():
    draw = random.Random(1)
    noise = [Score(0, "".join(draw.choices("abcdefgh", k=12))) for _ in range(3 * MAX_GROUPS)]
    groups = report([*noise, *[sold_out("A1")] * 50]).failure_groups
    assert len(groups) <= MAX_GROUPS
    assert sum(group.items for group in groups) == len(noise) + 50
    assert [group.key.text for group in groups[:2]] == [OTHER, "flight not available"]


def test_a_group_that_is_small_in_each_stored_block_keeps_its_whole_count():
    draw, whole = random.Random(1), Tally()
    for _ in range(12):
        noise = [Score(0, "".join(draw.choices("abcdefgh", k=12))) for _ in range(400)]
        whole.merge(report([*noise, Score(0, "zone unknown")]).tally)
    groups = whole.failures.largest_first()
    assert len(groups) <= MAX_GROUPS
    assert (groups[1].key.text, groups[1].items) == ("zone unknown", 12)


def test_tallies_that_were_stored_and_merged_give_the_figures_of_one():
    draw = random.Random(2)
    judged = Score(0.75, provenance=Provenance(model="m", usage=Usage(9, 1, 0.5)))
    results = [
        result(
            {"local:good": draw.choice([1, 0.25, LOST, sold_out(n)]), "j:m": judged},
            id=str(n),
            case=str(n % 9) if n % 4 else None,
            tags=[f"t{n % 2}"],
            tool_calls=[ToolCall("book", outcome="error" if n % 3 else "ok")],
            telemetry=Telemetry(usage=Usage(10, 2, 0.25)),
        )
        for n in range(60)
    ]
    whole, merged = report(results), Tally()
    for start in range(3):
        merged.merge(Tally.from_data(json.loads(json.dumps(Tally(results[start::3]).to_data()))))
    assert Report([], whole.sources, tally=merged).summary() == whole.summary()
    assert whole.summary()["tools"] == {"book": {"calls": 60, "failed": 40}}
    assert whole.summary()["agent_usage"]["cost"] == 15


def test_a_merge_keeps_no_tag_that_one_side_left_out():
    crowded = Tally(result(0, tags=[f"t{n}"]) for n in range(201))
    crowded.merge(Tally([result(1, tags=["t200", "t0"])]))
    assert "t200" not in crowded.tags
    assert crowded.tags["t0"].items.size == 2
