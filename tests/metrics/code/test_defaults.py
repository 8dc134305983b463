"""What passes and fails when the user names no metric."""

import pytest

from evalnest import Item, Message, Telemetry, ToolCall, Usage, evaluate_sync, metrics
from evalnest.metrics import catalogue
from evalnest.model.codec import from_data, to_data
from evalnest.model.metric import excuse_missing_input
from evalnest.model.score import Score

DONE = ToolCall("renew", {}, result="ok", outcome="ok")
LONG = "The meeting takes place in Graz on the first Monday of May."


def verdicts(*items):
    return [result.verdict for result in evaluate_sync(items, catalogue.fitting(iter(items))).items]


def answered(reference, response):
    [check] = [
        each for each in catalogue.fitting([Item(expected_output=reference)]) if each.name != "non_empty"
    ]
    return check(Item(expected_output=reference, response=response)).verdict


RIGHT = [
    ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}),
    ({"a": 1}, '{"a":1}'),
    ({"a": [1, 2]}, 'Here it is:\n```json\n{"a": [1, 2]}\n```'),
    ({"id": {"$match": "anything"}}, {"id": 7}),
    ("1200", "It costs 1,200 euros."),
    ("1200", "1\u202f200 €"),
    ("1,200.50", "1.200,5"),
    ("100000", "₹1,00,000"),
    ("18", "It costs $18.00."),
    (18.0, "It costs 18."),
    ("-5", "It is −5."),
    ("-5", "温度是-5度"),
    ("-$40", "$-40"),
    ("0.5", "It is .5"),
    ("0.75", "It is ¾."),
    ("1500", "1.5e3"),
    ("5", "Pages 3-5"),
    ("2", "1,2,3"),
    ("9:30", "At 09:30:00"),
    ("42", "الجواب ٤٢"),
    ("42", "４２です"),
    ("서울", "수도는 서울입니다."),
    ("北京市海淀区", "这所大学位于北京市海淀区，离地铁站很近。"),
    ("北京", "首都是北京市"),
    ("コンピューター", "答えはコンピューターで、毎日つかわれています。"),
    ("กรุงเทพ", "เมืองหลวงของประเทศไทยคือกรุงเทพ"),
    ("İzmir", "izmir"),
    ("القاهرة", "هي الْقَاهِرَة"),
    ("दिल्ली", "राजधानी दिल्ली है।"),
    ("👍", "Sure 👍"),
    ("北京", "北京是中国的首都"),
    ("清华大学", "他曾就读清华大学物理系"),
    ("東京", "日本の首都は東京です"),
    ("りんご", "答えはりんごです"),
    ("Paris", "Paris, not Lyon."),
    ("No", "No, there is no fee."),
    ("A", "The answer is (A), as B is a fruit."),
    ("36", "3 boxes of 12 is 36"),
    ("12", "It is 12, since 3 x 4 = 12."),
    ("5 ml", "Take 5 mL."),
    ("x > 5", "So x>5."),
    (LONG, LONG.upper()),
    (LONG, LONG.replace(" on ", "\non ").rstrip(".")),
]
WRONG = [
    ({"city": "Graz", "refund": True}, {"city": "Linz", "refund": False}),
    ({"from": "Graz", "to": "Linz"}, {"from": "Linz", "to": "Graz"}),
    ({"a": 1}, {"a": "1"}),
    ({"a": 1}, {"a": 1, "b": 2}),
    ({"a": 1}, "a 1"),
    ("5", "It is −5."),
    ("5", "It is –5."),
    ("5", "It is .5"),
    ("5", "15"),
    ("200", "1,200"),
    ("52", "5²"),
    ("5", "5²"),
    ("10", "10^3"),
    ("2024-01-05", "2024-05-01"),
    ("2024-01-05", "January 6, 2024"),
    ("1000000", "2 million"),
    ("$40", "The balance is -$40."),
    ("-$40", "The balance is $40."),
    ("$40", "€40"),
    ("4", "It is 3/4."),
    ("1", "5/5"),
    ("30", "At 10:30"),
    ("01234", "1234"),
    ("3.1", "3.1.4"),
    ("5元", "15元"),
    ("C", "C++"),
    ("Paris", "A Parisian in Lyon"),
    ("北京市海淀区", "北京市朝阳区"),
    ("Иран", "Ирак"),
    (LONG, ""),
]
OPEN = [
    (LONG, LONG.replace("Graz", "Linz")),
    ("Paris", "It is not Paris but Lyon."),
    ("Paris", "It isn’t Paris."),
    ("三", "答案是十三"),
    ("京都", "首都は東京都です"),
    ("インド", "インドネシア"),
    ("Москва", "Он живёт в Москве"),
    ("São Paulo", "Sao Paulo"),
    ("1200", "Es kostet 1.200 Euro"),
    ("5", "There are five."),
    ("三千五百", "一万三千五百"),
    ("印度", "答案是印度尼西亚"),
    ("ตา", "เขาตายแล้ว"),
    ("会议于五月的第一个星期一在格拉茨举行", "五月首个周一，格拉茨"),
    ("Paris", "Paris is not the capital; Lyon is."),
    ("Paris", "Ce n'est pas Paris"),
    ("Berlin", "Nicht Berlin"),
    ("Москва", "Это не Москва"),
    ("北京", "不是北京"),
    ("東京", "東京ではありません"),
    ("서울", "서울이 아닙니다"),
    ("refundable", "This is non-refundable"),
    ("yes", "No. I cannot say yes"),
    ("No", "I have no idea"),
    ("A", "The answer is B. It is a good one"),
    ("5", "It is 5 or 6"),
    ("5", "5 million"),
    ("5", "minus 5"),
    ("5", "more than 5"),
    ("12", "3 x 12 = 36"),
    ("5 km", "5 km/h"),
    ("5 mW", "5 MW"),
    ("x > 5", "x < 5"),
    ("1500000", "1.5 million"),
    ("2024-01-05", "January 5th, 2024"),
    ("U.S.", "the US"),
]


@pytest.mark.parametrize(
    ("reference", "response", "verdict"),
    [
        (*pair, name)
        for name, pairs in [("pass", RIGHT), ("fail", WRONG), ("inconclusive", OPEN)]
        for pair in pairs
    ],
)
def test_an_answer_is_compared_as_what_it_is(reference, response, verdict):
    assert answered(reference, response) == verdict


@pytest.mark.parametrize(
    ("check", "reference", "response", "verdict"),
    [
        (metrics.contains(), "5", "It is -5", "fail"),
        (metrics.contains(), {"a": 1}, 'See {"a":1}', "pass"),
        (metrics.contains(ignore_case=False), "5 MB", "5 mb", "fail"),
        (metrics.contains("北京", whole_words=True), None, "首都是北京", "pass"),
        (metrics.contains("京都", whole_words=True), None, "東京都", "inconclusive"),
        (metrics.contains("京都", whole_words=True), None, "大阪", "fail"),
        (metrics.equals(), "1200", "1,200.0", "pass"),
        (metrics.equals(), "1200", "About 1200", "fail"),
        (metrics.equals(), "-$5", "-€5", "fail"),
        (metrics.equals({"b": 1, "a": 2}), None, '{"a":2,"b":1}', "pass"),
    ],
)
def test_named_checks_compare_in_the_same_way(check, reference, response, verdict):
    assert check(Item(expected_output=reference, response=response)).verdict == verdict


def test_wrong_json_names_the_path():
    item = Item(expected_output={"trip": {"to": "Graz"}}, response={"trip": {"to": "Linz"}})
    assert metrics.equals()(item).reason == 'expected trip.to = "Graz", got "Linz"'


@pytest.mark.parametrize(
    "check", [metrics.contains(), metrics.equals(), metrics.token_f1()], ids=lambda c: c.name
)
def test_any_one_reference_will_do(check):
    items = [
        Item(expected_output="Lima, Peru", references=["Lima"], response=said) for said in ("Lima", "Quito")
    ]
    assert [check(item).verdict for item in items] == ["pass", "fail"]


def test_a_list_is_a_choice_only_for_an_answer_that_is_no_list():
    answers = ["a", ["a", "b"], ["a"]]
    items = [Item(expected_output=["a", "b"], references=["a", "b"], response=each) for each in answers]
    assert verdicts(*items) == ["pass", "pass", "fail"]


def test_an_open_comparison_names_the_ways_to_settle_it():
    item = Item(expected_output=LONG, response="In Graz, in May.")
    reason = catalogue.fitting([item])[0](item).reason
    assert "--judge" in reason
    assert "-m token_f1" in reason
    assert verdicts(Item(expected_output="Graz", references=[LONG], response="Styria's capital")) == [
        "inconclusive"
    ]


def test_an_answer_that_nothing_checks_does_not_pass():
    chat, right = Item(query="Hi", response="Hello"), Item(response="Paris", expected_output="Paris")
    assert verdicts(chat) == ["inconclusive"]
    assert verdicts(chat, right, Item(query="Hi", response="")) == ["inconclusive", "pass", "fail"]
    assert verdicts(Item(response="Done", tool_calls=[ToolCall("renew")])) == ["inconclusive"]


def test_calls_without_any_results_pass_a_real_check_but_a_cut_off_run_does_not():
    bare = ToolCall("renew", {})
    listed = Item(response="Renewed", tool_calls=[bare], expected_calls=["renew"])
    cut = Item(messages=[Message("user", "Go"), Message("assistant", calls=[bare])], expected_calls=["renew"])
    partly = Item(response="Renewed", tool_calls=[DONE, bare], expected_calls=["renew"])
    assert verdicts(listed) == ["pass"]
    assert verdicts(listed, cut, partly) == ["pass", "inconclusive", "inconclusive"]


MIXED = [
    Item(response="It is Paris.", expected_output="Paris"),
    Item(tool_calls=[DONE], expected_calls=["renew"]),
    Item(response="Done", state={"n": 1}, expected_state={"n": 1}),
]


def test_a_mixed_file_passes_and_a_case_that_nothing_applies_to_does_not():
    assert verdicts(*MIXED) == ["pass"] * 3
    named = [metrics.contains(), metrics.tool_calls_match(), metrics.state_matches()]
    assert evaluate_sync(MIXED, named).verdict == "pass"
    assert evaluate_sync([*MIXED, Item(response="Hello")], named).items[3].verdict == "inconclusive"


def test_items_that_come_after_the_choice_of_checks_are_checked_too():
    late = Item(response="Done", tool_calls=[ToolCall("renew", {}, result="Error", outcome="error")])
    checks = catalogue.fitting(MIXED[:1], more=True)
    assert evaluate_sync(MIXED[:1], checks).verdict == "pass"
    assert evaluate_sync([MIXED[0], late], checks).verdict == "fail"


def test_a_score_that_does_not_apply_says_so_in_its_verdict():
    idle = Score.not_applicable("no calls")
    stored_earlier = {**to_data(idle), "verdict": "inconclusive"}
    for score in (idle, from_data(stored_earlier, Score), excuse_missing_input(Score.not_measured("x"))):
        assert (score.verdict, score.unknown) == ("not_applicable", False)


@pytest.mark.parametrize("path", ["runs.-1.r", "runs[-1].r", "Runs[1].R", "text.0.r", "flat.key.r"])
def test_a_recorded_score_is_found_by_the_paths_of_fields(path):
    metadata = {"runs": [{"r": 0}, {"r": 1}], "text": '[{"r": 1}]', "flat.key": {"r": 1}}
    assert metrics.field(path)(Item(metadata=metadata)).value == 1


@pytest.mark.parametrize(
    ("calls", "verdict"),
    [([DONE, ToolCall("pay", {})], "inconclusive"), ([ToolCall("pay", {})], "pass"), (None, "pass")],
)
def test_a_benchmark_excuses_absent_results_but_not_a_lost_one(calls, verdict):
    item = Item(response="Done", tool_calls=calls, telemetry=Telemetry(latency=1, usage=Usage(1, 1, 0.01)))
    assert evaluate_sync([item], [metrics.telemetry()]).verdict == verdict


def test_only_a_check_that_reads_the_expectation_replaces_its_default():
    own = ["contains:booked", metrics.equals("a"), metrics.tool_calls_match(["renew"])]
    assert catalogue.replaced_defaults(own) == set()
    reading = ["tool_calls_match:exact", "equals", metrics.contains(), metrics.state_matches(exact=True)]
    assert catalogue.replaced_defaults(reading) == {"tool_calls_match", "equals", "contains", "state_matches"}
