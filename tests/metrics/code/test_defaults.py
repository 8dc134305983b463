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


def answered(reference, response, query=None):
    [check] = [
        each for each in catalogue.fitting([Item(expected_output=reference)]) if each.name != "non_empty"
    ]
    return check(Item(expected_output=reference, response=response, query=query)).verdict


RIGHT = [
    ("$5m", "It cost $5m."),
    ("5M", "It has 5M users."),
    ("1,2,3 é", "1,2,3 é"),
    ("A", "It is _A_."),
    ("40 dollars", "It is $40."),
    ("Paris", "Paris. In fact, it is the largest city."),
    ("$5 million", "It cost 5 million dollars."),
    ("5-10%", "By 5-10 percent."),
    ("Houston", "To Houston (IAH) today."),
    ("Houston", "It is in Houston TX."),
    ("5", "About **5** km."),
    ("5", "It grew by 5%, which makes 5 more."),
    ("5", "8 - 3 = 5"),
    ("5", "I rate it 5 out of 10."),
    ("5", "The sum is \\boxed{5}."),
    ("5", "Total -> 5"),
    ("2024", "On 2024-01-05."),
    ("5%", "It is 5 percent."),
    ("5%", "It is 5 %."),
    ("$40", "It costs 40 dollars."),
    ("$40", "It is 40 in all."),
    ("$40", "It is $40, about €37."),
    ("£40", "40 pounds"),
    ("5 km", "It is 5 kilometres, which is 3.1 miles."),
    ("100 °C", "At 100 degrees Celsius."),
    ("3-5", "It takes 3–5 days."),
    ("18+", "It is rated 18+."),
    (">5", "It is >5."),
    ("5 million", "About 5 million people."),
    ("York", "It is in York, not New York."),
    ("York", "In York."),
    ("New York", "She lives in New York."),
    ("Italy", "It is in northern Italy."),
    ("Everest", "It is Mount Everest."),
    ("Pacific", "It is the Pacific Ocean."),
    ("Paris", "The Answer Is Paris"),
    ("Paris", "THE CAPITAL CITY PARIS"),
    ("Paris", "It is Paris I think."),
    ("Paris", "A Paris-based firm."),
    ("Paris", "Many say Lyon, but it is actually Paris."),
    ("password", "Set a new password."),
    ("SK101", "I booked Flight SK101 for you."),
    ("北京", "中国首都北京有很多名胜古迹"),
    ("郑州", "他住在河南郑州附近"),
    ("水", "冰融化以后变成水然后蒸发"),
    ("猫", "猫喜欢吃鱼"),
    ("蓝", "天空呈蓝色"),
    ("三", "共有三个苹果"),
    ("李白", "😀作者李白生于唐代"),
    ("富士山", "日本最高峰富士山"),
    ("ปลา", "แมวชอบกินปลามาก"),
    ("ไทย", "เขามาจากประเทศไทย"),
    ("กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร"),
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
    ("$5 million", "€5 million"),
    ("$40", "It is €40, or $43."),
    ("$40", "It costs 40 euros."),
    ("$40", "It costs 40 cents."),
    ("5%", "It is 5 kg."),
    ("5 km", "It is 5 miles."),
    ("100 °C", "At 100°F."),
    ("北京", "中国最大城市上海有很多名胜"),
    ("ปลา", "แมวชอบกินนม"),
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
    ("$5m", "It cost $5."),
    ("5 apples", "5% apples"),
    ("3-5", "3+5"),
    ("5-10%", "5-10 people"),
    ("5-10", "5-10%"),
    ("5 km", "5 km per hour"),
    ("五", "百分之五"),
    ("5", "5%"),
    ("5", "It is 5 percent."),
    ("5", "百分之5"),
    ("5%", "It is 5."),
    ("5%", "It is 0.05."),
    ("0.05", "It is 5%."),
    ("5", "It costs $5m."),
    ("5", "5M users"),
    ("5", "5 Millionen"),
    ("5", "5 lakh"),
    ("5", "5万"),
    ("5", "Pages 3-5"),
    ("5", "5 to 10 days"),
    ("5", "between 3 and 5"),
    ("5", "at least 5"),
    ("5", ">5"),
    ("5", "5+"),
    ("5", "±5"),
    ("5", "√5"),
    ("5", "5 below zero"),
    ("5", "5½"),
    ("5", "5 1/2"),
    ("5", "5 and a half"),
    ("5", "\\frac{5}{8}"),
    ("5", "5 x 10^3"),
    ("1/2", "5 1/2"),
    ("-5", "minus 5"),
    ("3-5", "3 to 5"),
    ("$5", "$5 million"),
    ("$5", "$5-$10"),
    ("$40", "40 people came."),
    ("5 km", "It is 5."),
    ("5 km", "five km"),
    ("1 hour", "It takes 60 minutes."),
    ("York", "New York"),
    ("York", "it is new york"),
    ("york", "It is New York."),
    ("Virginia", "West Virginia is the one."),
    ("Madrid", "It is Real Madrid."),
    ("Paris", "Paris Hilton"),
    ("Guinea", "Guinea-Bissau"),
    ("Elizabeth", "It was Elizabeth II."),
    ("iPhone 15", "The iPhone 15 Pro"),
    ("Йорк", "Это Нью-Йорк"),
    ("sugar", "It is sugar-free."),
    ("Sydney", "Many say Sydney, but it is actually Canberra."),
    ("Sydney", "Sydney is large. The capital is not Sydney."),
    ("Sydney", "Sydney? No, Canberra."),
    ("苏丹", "答案是南苏丹"),
    ("北京", "他毕业于北京大学"),
    ("猫", "答案是熊猫"),
    ("ヨーク", "ニューヨークです"),
    ("เกาหลี", "เขามาจากเกาหลีเหนือ"),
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
    ("query", "reference", "response", "verdict"),
    [
        ("What percentage left?", "5", "5% left.", "pass"),
        ("What percentage left?", "5%", "5", "pass"),
        ("What is 5% of 100?", "5", "5%", "inconclusive"),
        ("How many minutes is it?", "5", "5 minutes", "pass"),
        ("How many minutes is it?", "5", "5 hours", "inconclusive"),
        ("How far is it, in km?", "5 km", "5", "pass"),
        ("Who wrote Hamlet?", "Shakespeare", "It was William Shakespeare.", "pass"),
        ("Was ist die Hauptstadt?", "Berlin", "Es ist die Hauptstadt Berlin.", "pass"),
    ],
)
def test_the_question_settles_what_the_reference_leaves_out(query, reference, response, verdict):
    assert answered(reference, response, query) == verdict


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
