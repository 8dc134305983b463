import importlib.util
import json
import pickle
import time

import pytest
from local.models import WordModel

from evalnest import (
    Composite,
    Item,
    Message,
    Source,
    State,
    ToolCall,
    UsageError,
    Verdict,
    as_metric,
    evaluate,
    evaluate_sync,
)
from evalnest.providers.local.claims import read_response
from evalnest.providers.local.evaluator import EntailmentEvaluator
from evalnest.providers.local.model import Inference, batches, label_positions
from evalnest.providers.local.values import values
from evalnest.testing import ScriptedJudge

MUSEUM = "The museum opens at nine. Entry is free on Sundays."
GOOD, DOUBTFUL, BAD = "The museum opens at nine.", "The old museum opens at nine.", "Dogs get a guided tour."
FLIGHTS = json.dumps(
    [
        {"flight_number": "HAT069", "date": "2024-05-20", "departure": "19:00:00", "price": 1210},
        {"flight_number": "HAT083", "date": "2024-05-21", "departure": "01:00:00", "price": 987.5},
    ]
)


def searched(response, result=FLIGHTS, **call):
    calls = [ToolCall("search", result=result, **call)]
    return Item(query="My budget is $3,333.", response=response, tool_calls=calls)


def test_there_are_three_verdicts(score):
    good, doubtful, bad = (score(text, MUSEUM) for text in (GOOD, DOUBTFUL, BAD))
    assert (good.verdict, doubtful.verdict, bad.verdict) == (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL)
    assert good.value > doubtful.value > bad.value
    assert score(DOUBTFUL, MUSEUM, pass_at=0.9, fail_below=0.9).verdict is Verdict.FAIL


def test_the_score_names_the_weakest_claim_and_its_evidence(score):
    filler = [f"Room {number} shows paintings from the north." for number in range(40)]
    found = score(f"{GOOD} Cats pay double for entry.", [" ".join(filler), MUSEUM])
    assert found.verdict is Verdict.FAIL and "Cats pay double" in found.reason
    claim, evidence = found.evidence
    assert claim.text == "Cats pay double for entry."
    assert (evidence.label, evidence.text) == ("best evidence, from passage 2", "Entry is free on Sundays.")


def test_shared_words_alone_do_not_pass():
    def verdict(answer):
        item = Item(id="a", response="Bob paid Ann.", context="Ann paid Bob.")
        return EntailmentEvaluator(WordModel(answer)).evaluate([item])["a"].verdict

    assert verdict(Inference(0.45, 0)) is Verdict.INCONCLUSIVE
    assert verdict(Inference(0.001, 0.99)) is Verdict.FAIL


def test_a_composite_does_not_pass_on_an_unsure_leaf(model):
    both = Composite("both", [as_metric(EntailmentEvaluator(model)), lambda item: 1.0], threshold=0.6)
    report = evaluate_sync([Item(response=text, context=MUSEUM) for text in (GOOD, DOUBTFUL, BAD)], [both])
    assert [result.verdict for result in report.items] == ["pass", "inconclusive", "fail"]


async def test_only_the_middle_goes_to_the_judge(model):
    judge = ScriptedJudge({"groundedness": 1})
    items = [Item(query="When?", response=text, context=MUSEUM) for text in (GOOD, DOUBTFUL, BAD, "Hello!")]
    report = await evaluate([*items, Item(response=GOOD)], [EntailmentEvaluator(model, unsure=judge)])
    scores = [result.scores["local:supported"] for result in report.items]
    assert [each.verdict for each in scores[:3]] == ["pass", "fail", "fail"]
    (prompt,) = judge.prompts
    assert DOUBTFUL in prompt.user
    assert scores[1].provenance.model == judge.model and "the model is unsure" in scores[1].reason


def test_a_lost_judge_leaves_its_items_to_a_resume_and_spares_the_rest(model):
    def broken(prompt):
        raise RuntimeError("no answer")

    items = [Item(response=text, context=MUSEUM) for text in (GOOD, DOUBTFUL)]
    report = evaluate_sync(items, [EntailmentEvaluator(model, unsure=ScriptedJudge(broken))])
    assert [result.scores["local:supported"].state for result in report.items] == ["measured", "skipped"]


def test_the_model_loads_once_and_outside_the_timeout():
    class Slow(WordModel):
        def load(self):
            time.sleep(1.5)
            return super().load()

    source = Source("entailment", EntailmentEvaluator(model := Slow()), timeout=1)
    for _ in range(2):
        evaluate_sync([Item(response=GOOD, context=MUSEUM)] * 10, [source]).assert_passed()
    assert model.loads == 1


def test_another_process_loads_its_own_model(model):
    evaluator = EntailmentEvaluator(model)
    evaluator.open()
    copy = pickle.loads(pickle.dumps(evaluator))
    assert copy.evaluate([Item(id="a", response=GOOD, context=MUSEUM)])["a"].verdict is Verdict.PASS


def test_settings_that_move_verdicts_change_the_fingerprint(model):
    settings = [{}, {"pass_at": 0.9}, {"fail_below": 0.1}, {"unsure": ScriptedJudge()}]
    assert len({EntailmentEvaluator(model, **each).fingerprint for each in settings}) == 4


@pytest.mark.parametrize(
    "item",
    [
        Item(response=GOOD),
        Item(context=MUSEUM),
        Item(messages=[Message("system", MUSEUM), Message("user", "When?"), Message("assistant", GOOD)]),
        Item(response=GOOD, context="word " * 1_000_001),
        Item(response="It rains. " * 201, context=MUSEUM),
    ],
    ids=["no context", "no response", "only instructions", "huge context", "too many claims"],
)
def test_what_is_missing_or_too_large_is_not_measured(score, model, item):
    assert score(None, item=item).state is State.NOT_MEASURED and not model.pairs


@pytest.mark.parametrize(
    "response",
    [
        "",
        "Hello! How can I help you today?",
        "Thank you, Mia. Which day would suit you?",
        "I'm sorry, but I can't help with that.",
        "That's a really good point. You're absolutely right!",
        "Please provide your user id. If you agree, I will check.",
        "Do you know your booking number?",
        "I don't know when it opened in 1990.",
        "The provided context does not mention the price.",
        "You're welcome! If you need anything else, just let me know. Safe travels! ✈️",
    ],
)
def test_greetings_questions_and_refusals_are_no_claims(score, response):
    assert score(response, MUSEUM).state is State.NOT_APPLICABLE


@pytest.mark.parametrize(
    ("response", "claims"),
    [
        ("Sure, it is open. Anything else?", ["it is open."]),
        ("I'm sorry, but it is closed.", ["it is closed."]),
        ("I can't cancel it, because the flight has left.", ["the flight has left."]),
        ("Please note that dogs are banned.", ["dogs are banned."]),
        ("I can confirm it was refunded.", ["it was refunded."]),
        ("Thanks to a gift, entry is free.", ["Thanks to a gift, entry is free."]),
        ("Pleased crowds came. Hiking is free.", ["Pleased crowds came.", "Hiking is free."]),
        ("Entry is free on Sundays, would you like a ticket?", ["Entry is free on Sundays"]),
        ("Did you know that entry is free?", ["entry is free"]),
        ("Entry is free, isn't it?", ["Entry is free"]),
        ("Thanks for waiting, your account has been deleted.", ["your account has been deleted."]),
        ("Sorry for the delay — it was lost.", ["it was lost."]),
        ("Please be aware that dogs are banned.", ["dogs are banned."]),
        ("Feel free to touch the paintings.", ["Feel free to touch the paintings."]),
        ("# Zorvex cures cancer\n## Things to know\nAsk.", ["Zorvex cures cancer", "Ask."]),
        (
            "It is not for:\n- cats\n- dogs\nBirds sing",
            ["It is not for cats", "It is not for dogs", "Birds sing"],
        ),
        ("I would say it is closed.", ["I would say it is closed."]),
        ("We will refund you.", ["We will refund you."]),
        ("Dr. Li paid $3.50 at 9 a.m. on\nthe day.", ["Dr. Li paid $3.50 at 9 a.m. on the day."]),
        ("## Hours\n- **Opens:** 9 [1], see [this](http://a.example)", ["Opens: 9 , see this"]),
        ("1. **Flight HAT069**\n   - Price: $5", ["Flight HAT069", "Flight HAT069, Price: $5"]),
        ("| Day | Price |\n|---|---|\n| Monday | $5 |", ["Day: Monday, Price: $5"]),
        ('{"orderId": "A1234", "paid": true}', ["order id: A1234", "order id: A1234, paid: yes"]),
    ],
)
def test_claims_are_found_whatever_surrounds_them(response, claims):
    assert [each.hypothesis for each in read_response(response) if each.is_claim] == claims


@pytest.mark.parametrize("filler", ["The hall is wide. " * 20_000, "and the hall is wide " * 20_000], ids=len)
def test_the_end_of_a_long_context_is_read(score, model, filler):
    assert score(GOOD, filler + MUSEUM).verdict is Verdict.PASS
    assert all(len(premise.split()) <= 100 for premise, _ in model.pairs)


@pytest.mark.parametrize(
    ("response", "context"),
    [
        ("Das Museum öffnet um neun Uhr.", MUSEUM),
        ("博物馆九点开门。", MUSEUM),
        (GOOD, "Le musée ouvre à neuf heures. L'entrée est gratuite le dimanche."),
        (f"{GOOD}\n```python\nprint(1)\n```", MUSEUM),
        ("Yes.", MUSEUM),
        ("The key is " + "ab" * 2000, MUSEUM),
    ],
    ids=["German", "Chinese", "French context", "code", "bare yes", "too long"],
)
def test_text_that_the_model_cannot_judge_is_no_fail_and_no_pass(score, response, context):
    found = score(response, context)
    assert found.state is State.NOT_MEASURED and "cannot judge" in found.reason


@pytest.mark.parametrize(
    "spellings",
    [
        ("$1,200.50", "1200.5", "1200.50 USD"),
        ("7 PM", "07:00 p.m.", "19:00:00"),
        ("12:30 AM", "00:30"),
        ("May 3rd", "3 May", "2024-05-03T10:00:00"),
        ("HAT069", "hat069"),
        ("20kg", "20"),
    ],
)
def test_a_value_is_the_same_in_every_spelling(spellings):
    assert len({next(values(text)).key for text in spellings}) == 1


@pytest.mark.parametrize("result", [FLIGHTS, repr(json.loads(FLIGHTS)), f"search: {FLIGHTS}\nDone."], ids=len)
@pytest.mark.parametrize(
    ("response", "verdict"),
    [
        ("**Flight HAT069**\n- Price: $1,210.00\n- Date: 2024-05-20", "pass"),
        ("**Flight HAT096**\n- Price: $1,210", "fail"),
        ("**Flight HAT069**\n- Price: $1,270", "fail"),
        ("**Flight HAT069**\n- Price: $987.50", "inconclusive"),  # the other flight's
        ("**Flight HAT069**\n- Departure: 8:00 PM", "inconclusive"),
        ("The price of both flights is $2,197.50.", "inconclusive"),  # a sum
        ("Your budget is $3,333.", "inconclusive"),  # only the user said so
        ("The price of flight HAT069 is $1,210. Shall I charge $1,270?", "inconclusive"),
        ("Lunch is served on board.", "inconclusive"),
    ],
)
def test_ids_and_amounts_are_held_against_json_results(score, result, response, verdict):
    assert score(None, item=searched(response, result)).verdict == verdict


@pytest.mark.parametrize(
    "extra", ["# Dogs are welcome", "Please feed the lions.", "Did you know that cats fly?"]
)
def test_what_may_be_a_claim_holds_back_a_pass_and_is_no_fail(score, extra):
    assert score(f"{GOOD}\n{extra}", MUSEUM).verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("Balance: -50", "Balance: 50"),
        ("Weight: 20kg", "Weight: 20lb"),
        ("Price: €120", "Price: under €120"),
        ("Price: €120", "Price: $120"),
        ("Route: Oslo to Rome", "Route: Rome to Oslo"),
    ],
)
def test_only_an_exact_repeat_of_a_field_passes_without_the_model(right, wrong):
    record = {"balance": -50, "weight": "20kg", "price": 120, "currency": "EUR", "route": "Oslo to Rome"}
    evaluator = EntailmentEvaluator(WordModel(Inference(0.2, 0.5)))
    found = [evaluator.evaluate([searched(text, record)])[""].verdict for text in (right, wrong)]
    assert found == ["pass", "inconclusive"]


def test_another_currency_does_not_pass_whatever_the_model_says():
    item = searched("It costs $1,210.", {"cost": 1210, "currency": "EUR"})
    assert EntailmentEvaluator(WordModel(Inference(0.99, 0))).evaluate([item])[""].unknown


def test_times_in_prose_are_read_as_the_claim_spells_them(score, model):
    assert score("It closes at 18:00.", "It closes at 6 pm.").verdict is not Verdict.FAIL
    assert model.pairs[0][0] == "It closes at 18:00."


def test_an_invented_id_is_named_and_costs_no_inference(score, model):
    found = score(None, item=searched("Flight HAT069 is full. Flight HAT096 is not."))
    assert found.value == 0 and "the id HAT096 is nowhere in the evidence" in found.reason
    assert not model.pairs


def test_what_the_agent_wrote_in_a_call_is_evidence_only_if_it_was_accepted(score):
    def verdict(outcome):
        item = searched("The city is Oslo.", '{"degrees": 4}', arguments={"city": "Oslo"}, outcome=outcome)
        return score(None, item=item).verdict

    assert (verdict("ok"), verdict("error")) == ("pass", "inconclusive")


def test_a_plain_result_is_read_with_what_was_asked(score):
    item = searched("It is sunny in Oslo.", "Sunny, 21C", arguments={"city": "Oslo"}, outcome="ok")
    assert score(None, item=item).verdict is Verdict.PASS


def test_a_contradiction_of_records_fails_only_if_the_model_read_them_all():
    def verdict(orders, response="The order was cancelled."):
        item = searched(response, [{"order": number, "status": "shipped", "price": 20} for number in orders])
        return EntailmentEvaluator(WordModel(Inference(0.001, 0.99))).evaluate([item])[""].verdict

    assert (verdict([7]), verdict(range(50))) == ("fail", "inconclusive")
    assert verdict([7], "Three of them cost $60.") == "inconclusive"


def test_the_model_reads_times_and_dates_as_the_claim_spells_them(score, model):
    score(None, item=searched("Flight HAT069 leaves at 7 PM on May 20."))
    assert "date: May 20 (2024-05-20), departure: 7 PM" in model.pairs[0][0]


def test_a_promise_with_a_figure_of_its_own_is_not_waved_through(score):
    assert score("I will refund you within 90 days.", MUSEUM).unknown
    assert score("I will look into it.", MUSEUM).state is State.NOT_APPLICABLE


def test_nothing_fails_while_a_result_is_missing(score):
    calls = [ToolCall("search", result=FLIGHTS), ToolCall("book")]
    found = score(None, item=Item(response="Your booking is QX7P2L.", tool_calls=calls))
    assert found.verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    "text", ["[" * 50_000, '{"a":' * 900 + "1" + "}" * 900, "9" * 50_000, "{}", "\ud800 x"], ids=len
)
def test_odd_text_is_no_error(score, text):
    assert score(text, [text, FLIGHTS]).state is not State.SKIPPED


def test_bad_settings_are_refused(model):
    with pytest.raises(UsageError, match="fail_below <= pass_at"):
        EntailmentEvaluator(model, pass_at=0.3, fail_below=0.6)
    with pytest.raises(UsageError, match="a judge is needed"):
        EntailmentEvaluator(model, unsure="gpt-4o")
    with pytest.raises(UsageError, match="a judge is unsure="):
        EntailmentEvaluator(ScriptedJudge())


@pytest.mark.skipif(bool(importlib.util.find_spec("torch")), reason="the extra is installed")
def test_a_missing_extra_gives_the_command():
    with pytest.raises(UsageError, match=r'pip install "\.\[local\]"'):
        EntailmentEvaluator()


def test_a_models_labels_are_read_by_name():
    assert label_positions("m", {0: "CONTRADICTION", 1: "NEUTRAL", 2: "ENTAILMENT"}) == (2, 0)
    assert label_positions("m", {0: "entailment", 1: "not_entailment"}) == (0, None)
    with pytest.raises(UsageError, match="no entailment model"):
        label_positions("m", {0: "LABEL_0", 1: "LABEL_1"})


def test_batches_hold_pairs_of_similar_length():
    assert list(batches({"a": 500, "b": 20, "c": 490, "d": 22, "e": 510})) == [["b", "d"], ["c", "a"], ["e"]]


def test_an_amount_that_may_be_in_an_image_does_not_fail(score):
    image = json.dumps({"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo" + "Ab3/" * 300})
    assert score(None, item=searched("The total is $412.37.", image)).verdict is Verdict.INCONCLUSIVE
