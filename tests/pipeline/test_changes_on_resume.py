"""A resume never mixes the results of different agents or metrics."""

import json
import random
import re
import subprocess
import sys
from collections import Counter

import pytest
from openai import OpenAI

from evalnest import Composite, Gate, Item, JournalError, Source, evaluate_sync, load_report, metrics
from evalnest.model.fingerprint import fingerprint
from evalnest.testing import Fault, LoopbackServer

SUITE = """
import evalnest, prompts
from helpers import polish

timeout, concurrency = 30, 2
GREETING = "Hello"


class Voice:
    suffix = "."

    def speak(self, text):
        import late

        return text + self.suffix + late.MARK


def agent(query):
    return Voice().speak(polish(f"{GREETING} {prompts.SYSTEM} {query}"))


try:
    options = dict(agent=agent, timeout=timeout, concurrency=concurrency, journal="run", resume=True)
    print(evalnest.evaluate_sync(["a"], [evalnest.metrics.non_empty()], **options).verdict)
except evalnest.JournalError as error:
    print(error)
"""
FILES = {
    "suite.py": SUITE,
    "prompts.py": "SYSTEM = 'Be brief'",
    "helpers.py": "WIDTH = 80\ndef polish(text):\n    return text[:WIDTH]\ndef unused():\n    return 1",
    "late.py": "MARK = '!'",
}


def test_a_change_in_any_of_the_users_modules_is_named_and_other_edits_resume(tmp_path):
    def run(name="suite.py", old="", new=""):
        for file, text in FILES.items():
            (tmp_path / file).write_text(text.replace(old, new) if file == name else text)
        command = [sys.executable, "-B", "suite.py"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    assert run() == "pass\n"
    assert run("suite.py", "30, 2", "5, 4\n\n# more patience") == "pass\n"
    assert "the agent changed (in prompts.SYSTEM)" in run("prompts.py", "brief", "rude")
    assert "the agent changed (in helpers.WIDTH)" in run("helpers.py", "80", "8")
    assert "the agent changed (in late.py)" in run("late.py", "!", "?")
    assert "the agent changed (in Voice)" in run("suite.py", 'suffix = "."', 'suffix = "?"')


def notebook(cell):
    exec(cell, namespace := {"__name__": "__main__"})
    return namespace


def test_a_notebooks_changed_agent_is_refused_unless_allowed_and_the_report_says_so(tmp_path):
    cells = notebook(
        "ANSWER = 'booked'\nlog = []\ndef agent(query):\n    log.append(query)\n    return ANSWER"
    )

    def run(**options):
        checks = [metrics.contains("booked")]
        return evaluate_sync(["a"], checks, agent=cells["agent"], journal=tmp_path, resume=True, **options)

    assert run().verdict == run(timeout=5, concurrency=1, gate=Gate(min_pass_rate=0.5)).verdict == "pass"
    assert cells["log"] == ["a"]
    cells["ANSWER"] = "sorry"
    with pytest.raises(JournalError, match=r"the agent changed \(in ANSWER\)"):
        run()
    assert run(allow_changed_agent=True).info.overrides == ("the agent changed (in ANSWER)",)
    assert run().info.overrides == load_report(tmp_path).info.overrides == ("the agent changed (in ANSWER)",)


@pytest.mark.parametrize(
    ("reading", "changed"),
    [
        ("open('prompt.txt').read()", "prompt.txt"),
        ("(HOME / 'prompts' / f'{query}.md').read_text()", "prompts/a.md"),
        ("open(f'{HOME}/agent_config.yaml').read()", "agent_config.yaml"),
        ("open(FILES['system']).read()", "prompts/a.md"),
        ("open('prompts/v1/a.md').read()", "prompts/v1/a.md"),
        ("os.getenv('AGENT_MODEL', 'small')", "$AGENT_MODEL"),
    ],
)
def test_a_prompt_or_model_that_is_read_during_the_run_counts(tmp_path, monkeypatch, reading, changed):
    monkeypatch.chdir(tmp_path)
    for name in "prompt.txt", "prompts/a.md", "prompts/v1/a.md", "agent_config.yaml":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("Be brief")
    agent = notebook(
        f"import os, pathlib\nHOME, FILES = pathlib.Path.cwd(), {{'system': 'prompts/a.md'}}\n"
        f"def agent(query):\n    os.getenv('MODEL_API_KEY'), os.path.exists('prompt_log.txt')\n"
        f"    return {reading}"
    )["agent"]

    def run():
        return evaluate_sync(["a"], [metrics.non_empty()], agent=agent, journal="run", resume=True)

    run()
    monkeypatch.setenv("MODEL_API_KEY", "new")
    (tmp_path / "prompt_log.txt").write_text("1")
    assert run().verdict == "pass"
    if changed.startswith("$"):
        monkeypatch.setenv(changed[1:], "large")
    else:
        (tmp_path / changed).write_text("Be rude")
    with pytest.raises(JournalError, match=re.escape(f"the agent changed (in {changed.split('/')[-1]})")):
        run()


def test_a_version_replaces_the_detection(tmp_path):
    def run(agent, version):
        return evaluate_sync(
            ["a"], [metrics.non_empty()], agent=agent, version=version, journal=tmp_path, resume=True
        )

    assert run(str.upper, "1").items[0].item.response == run(str.lower, "1").items[0].item.response == "A"
    with pytest.raises(JournalError, match="the version changed"):
        run(str.upper, "2")


def test_only_the_changed_metric_is_scored_again_and_the_agent_does_not_run(tmp_path):
    calls = Counter()
    cells = notebook(
        "LIMIT = 10\ndef short(item):\n    problems = []\n"
        "    if len(item.response) > LIMIT:\n        problems.append('long')\n    return not problems"
    )

    def agent(query):
        calls["agent"] += 1
        return query

    def costly(item):
        calls["costly"] += 1
        return 0.9

    class Hosted:
        fingerprint = "1"

        def evaluate(self, items):
            calls["hosted"] += len(items)
            return {item.id: {"safe": True, "kind": 0.8} for item in items}

    def run(*more):
        source = Source(
            "s", [cells["short"], Composite("both", [costly, metrics.non_empty()]), Hosted(), *more]
        )
        return evaluate_sync(["a", "long"], source, agent=agent, journal=tmp_path, resume=True)

    assert run(metrics.contains("a")).overall.failed == 1
    cells["LIMIT"] = 0
    again = run()
    assert calls == {"agent": 2, "costly": 2, "hosted": 2}
    assert [list(result.scores) for result in again.items] == [["s:short", "s:both", "s:safe", "s:kind"]] * 2
    assert (again.overall.failed, again.info.complete) == (2, True)
    assert load_report(tmp_path).summary() == again.summary()


def test_a_run_stopped_while_scoring_again_holds_no_old_score(tmp_path):
    items = [Item(response="r")] * 3
    evaluate_sync(items, [metrics.function(lambda item: True, name="m")], journal=tmp_path)
    evaluate_sync(items, [metrics.function(lambda item: 1 / 0, name="m")], journal=tmp_path, resume=True)
    assert load_report(tmp_path).overall.unknown == 3


def test_a_new_key_is_no_change():
    def agent_with(key, model):
        return notebook(f"API_KEY, MODEL = {key!r}, {model!r}\ndef agent(query): return API_KEY, MODEL")[
            "agent"
        ]

    assert fingerprint(agent_with(None, "a")) == fingerprint(agent_with("sk-2", "a"))
    assert fingerprint(agent_with("sk-2", "a")) != fingerprint(agent_with("sk-2", "b"))


FRAMEWORKS = """
import json, sys
import agent_framework, agents, pydantic_ai
from agent_framework.openai import OpenAIChatCompletionClient
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from evalnest import providers
from evalnest.model.fingerprint import fingerprint


def built(prompt, model, stock):
    def look_up(book: int) -> str:
        "Look a book up."
        return stock

    chat = ChatOpenAI(model=model).bind_tools([look_up])
    graph = StateGraph(MessagesState).add_node("talk", lambda state: (prompt, stock, chat))
    graph.add_edge(START, "talk")
    tools = [agents.function_tool(look_up)]
    client = OpenAIChatCompletionClient(model=model)
    typed = pydantic_ai.Agent(f"openai-chat:{model}", instructions=prompt, tools=[look_up])
    return [
        providers.ToolAgent(model, tools=[look_up], instructions=prompt),
        providers.MAFAgent(agent_framework.Agent(client, instructions=prompt, tools=[look_up])),
        providers.OpenAIAgentsAgent(agents.Agent("a", instructions=prompt, model=model, tools=tools)),
        providers.PydanticAIAgent(typed),
        providers.LangGraphAgent(graph.compile()),
    ]


variants = [("a", "gpt-4o", "x"), ("b", "gpt-4o", "x"), ("a", "gpt-4.1", "x"), ("a", "gpt-4o", "y")]
print(json.dumps([[fingerprint(agent) for agent in built(*variant)] for variant in variants]))
"""


def test_a_frameworks_agent_is_the_same_in_a_new_process_and_changes_with_prompt_model_and_tool():
    def start(key):
        environment = {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}  # nothing is sent
        return subprocess.Popen([sys.executable, "-c", FRAMEWORKS], env=environment, stdout=subprocess.PIPE)

    first, second = (json.loads(child.communicate()[0]) for child in [start("sk-one"), start("sk-two")])
    assert first == second
    assert [len(set(versions)) for versions in zip(*first, strict=True)] == [4] * 5


@pytest.mark.parametrize(
    "setting",
    [
        "import string\nX = string.Template('N')",
        "import argparse\nX = argparse.Namespace(model='N')",
        "import contextvars\nX = contextvars.ContextVar('x', default=N)",
        "import operator\nX = operator.itemgetter(N)",
        "X = 'N {}'.format",
        "X = dict.fromkeys('ab' if N == 1 else 'ba')",
        "import enum\nX = enum.Enum('E', {'A': N}).A",
        "import typing\nclass T(typing.NamedTuple):\n    def say(self): return N\nX = T()",
        "class C:\n    def __init__(self, k): self.k = k\nall = [C(0), C(1), C(2)]\nX = all, all[N]",
        "class T: pass\nclass U(T): k = N\nX = lambda: T.__subclasses__()",
        "import openai\nX = openai.OpenAI(api_key='unused', base_url='http://127.0.0.1:1/vN')",
        "import openai.types\nX = openai.types.Reasoning(effort=['low', 'high'][N - 1])",
    ],
)
def test_a_setting_counts_whatever_holds_it(setting):
    def digest(number):
        cell = re.sub(r"\bN\b|(?<=/v)N", str(number), setting)
        return fingerprint(notebook(f"{cell}\ndef agent(query):\n    return X")["agent"])

    assert digest(1) == digest(1) != digest(2)


def test_a_scripts_own_resume_flag_is_no_change():
    cell = (
        "import argparse\nargs = argparse.Namespace(model='m', resume={})\nagent = lambda query: args.model"
    )
    assert len({fingerprint(notebook(cell.format(flag))["agent"]) for flag in (True, False)}) == 1


def test_a_module_that_is_imported_by_name_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    agent = notebook("import importlib\nagent = lambda query: importlib.import_module('by_name').K")["agent"]
    digests = set()
    for text in ("K = 1", "K = 2"):
        (tmp_path / "by_name.py").write_text(text)
        digests.add(fingerprint(agent))
    assert len(digests) == 2


def test_a_model_that_loses_calls_never_fails_the_gate_and_one_resume_gives_the_clean_report(tmp_path):
    def run(journal, seed):
        dice = random.Random(seed)
        server.script(lambda request: Fault(503) if seed and dice.random() < 0.3 else "Booked")
        gate = Gate(min_pass_rate=0.8)
        cases, checks = [f"Trip {number}" for number in range(30)], [metrics.contains("Booked")]
        return evaluate_sync(cases, checks, agent=agent, gate=gate, journal=tmp_path / journal, resume=True)

    def outcome(report):
        return report.verdict, [(each.id, each.item.response, each.scores) for each in report.items]

    with LoopbackServer() as server, OpenAI(base_url=server.url, api_key="unused", max_retries=0) as client:

        def agent(query):
            reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": query}])
            return reply.choices[0].message.content

        clean = run("clean", 0)
        assert clean.verdict == "pass"
        for seed in (1, 2, 3):
            lossy = run(str(seed), seed)
            assert lossy.verdict != "fail"
            assert {each.verdict for each in lossy.items} == {"pass", "inconclusive"}
            assert outcome(run(str(seed), 0)) == outcome(clean)
