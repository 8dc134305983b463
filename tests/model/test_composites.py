import pytest
from hypothesis import given
from hypothesis import settings as example_count
from hypothesis import strategies as st

from evalnest import Cause, Composite, Item, Part, Score, Strategy, UsageError, evaluate_sync

LOST = Score.skipped(Cause.TIMEOUT, "no answer")
NOTHING = Score.not_applicable("no calls")


def leaf(item):
    return 1


def combine(scores, weights=(0.5, 0.3, 0.2), second=None, **options):
    parts = [Part(leaf, weight, **(second or {}) if at == 1 else {}) for at, weight in enumerate(weights)]
    scores = [each if isinstance(each, Score) else Score(each, name="part") for each in scores]
    return Composite("whole", parts, **{"threshold": 0.75} | options).combine(scores)


@pytest.mark.parametrize(
    ("strategy", "second", "value", "verdict"),
    [
        ("weighted_sum", {}, 0.79, "pass"),
        ("weighted_sum", {"effect": "veto"}, 0.79, "fail"),
        ("min", {}, 0.6, "fail"),
        ("weighted_median", {}, 0.8, "pass"),
        ("majority_vote", {}, 0.767, "pass"),
        ("cap_by_worst", {}, 0.79, "pass"),
        ("cap_by_worst", {"severity": "high"}, 0.69, "fail"),
        ("cap_by_worst", {"severity": "critical"}, 0.4, "fail"),
    ],
)
def test_strategies(strategy, second, value, verdict):
    score = combine([0.9, 0.6, 0.8], second=second, strategy=strategy)
    assert (score.value, score.verdict) == (pytest.approx(value, abs=1e-3), verdict)


def test_a_vote_is_decided_by_verdicts_and_a_tie_fails():
    assert combine([0.69, 0.69, 1], strategy="majority_vote", threshold=None).verdict == "fail"
    assert combine([1, 0.6, NOTHING], strategy="majority_vote", threshold=None).verdict == "fail"


def test_an_unknown_part_gives_bounds_and_never_raises_the_score():
    score = combine([0.9, LOST, 0.8])
    assert (score.value, score.low, score.high, score.coverage) == (None, 0.61, 0.91, 0.7)
    assert score.verdict == "inconclusive"
    assert combine([0.9, LOST, 0.8], threshold=0.95).verdict == "fail"
    assert combine([0.9, LOST, 0.8], threshold=0.6).verdict == "pass"
    assert combine([0.9, LOST, 0.8], threshold=0.6, second={"effect": "veto"}).verdict == "inconclusive"


def test_optional_and_inapplicable_parts_leave_the_denominator():
    assert combine([0.9, LOST, 0.8], second={"required": False}).value == pytest.approx(0.871, abs=1e-3)
    assert combine([0.9, NOTHING, 0.8]).value == pytest.approx(0.871, abs=1e-3)
    assert combine([NOTHING] * 3).state == "not_applicable"
    assert combine([LOST] * 3).state == "skipped"


def test_warnings_and_severity_roll_up_beside_the_verdict():
    warned = combine([0.9, 0.6, 0.8], second={"effect": "warn"})
    assert (warned.verdict, warned.severity) == ("pass", "none")
    assert combine([warned, 1, 1]).warnings == ("part failed",)
    assert combine([0.1, 0.6, 0.8]).severity == "high"


def test_a_score_on_its_threshold_passes_despite_rounding():
    assert combine([0.7, 0.7, 0.7], weights=(0.1, 0.2, 0.3), threshold=0.7).verdict == "pass"


def test_nested_composites_run_each_leaf_once():
    calls = []

    def counted(item):
        calls.append(item.id)
        return 0.8

    inner = Composite("inner", [counted, leaf])
    report = evaluate_sync([Item(response="hi")], [Composite("outer", [(inner, 1), (counted, 1)]), inner])
    assert report.items[0].scores["local:outer"].value == pytest.approx(0.85)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Composite("c", [(leaf, -1)]), "weight -1"),
        (lambda: Composite("c", [(leaf, float("nan"))]), "weight nan"),
        (lambda: Composite("c", []), "at least one part"),
        (lambda: Composite("c", [leaf], threshold=75), "outside 0..1"),
        (lambda: Composite("c", [leaf], strategy="best"), "weighted_sum"),
        (lambda: Score(float("nan")), "between 0 and 1"),
    ],
)
def test_misuse_names_the_bad_value(build, message):
    with pytest.raises(UsageError, match=message):
        build()


def test_nesting_has_a_limit():
    with pytest.raises(UsageError, match="32"):
        metric = leaf
        for _ in range(33):
            metric = Composite("deep", [metric])


units = st.integers(0, 10).map(lambda tenths: tenths / 10)
severities = st.sampled_from([None, "low", "medium", "high", "critical"])


@st.composite
def measured(draw):
    score = Score(draw(units))
    severity = draw(severities)
    return (
        Score(score.value, severity=Part(leaf, severity=severity).share.severity)
        if severity and score.verdict == "fail"
        else score
    )


@st.composite
def trees(draw, depth=2):
    """A tree's score twice: fully measured, and with some of its leaves lost."""
    if depth == 0 or (depth < 2 and draw(st.booleans())):
        whole = draw(st.one_of(measured(), measured(), measured(), st.just(NOTHING)))
        return whole, LOST if draw(st.integers(0, 2)) == 0 else whole
    children = draw(st.lists(trees(depth - 1), min_size=1, max_size=4))
    parts = [
        Part(
            leaf,
            draw(st.integers(0 if at else 1, 4)),
            effect=draw(st.sampled_from(["averaged", "averaged", "warn", "veto"])),
            severity=draw(severities),
        )
        for at in range(len(children))
    ]
    composite = Composite(
        "node", parts, threshold=draw(units), strategy=draw(st.sampled_from(list(Strategy)))
    )
    return tuple(composite.combine(scores) for scores in zip(*children, strict=True))


@given(trees())
@example_count(max_examples=400)
def test_losing_a_measurement_can_only_make_a_verdict_inconclusive(scores):
    whole, lossy = scores
    if whole.state != "not_applicable":
        assert lossy.verdict in (whole.verdict, "inconclusive")
    if whole.value is not None:
        assert lossy.low - 1e-9 <= whole.value <= lossy.high + 1e-9
