"""tau2's results, in one file or in a folder. No task and no simulation is lost without a word."""

import pytest

from evalnest.datasets import load_cases, load_items
from evalnest.model import ExpectedCall, InputError

CHAT = [{"role": "user", "content": "Renew 8"}, {"role": "assistant", "content": "Done"}]


def task(id, **more):
    criteria = {"actions": [{"name": "renew", "arguments": {}}]}
    return {"id": id, "user_scenario": {"instructions": "Ask"}, "evaluation_criteria": criteria, **more}


def run(id, trial=0, messages=CHAT):
    ending = {"termination_reason": "user_stop", "reward_info": {"reward": 1}}
    return {"task_id": id, "trial": trial, "messages": messages, **ending}


def folder(save, *runs, key="simulation_index"):
    save("run/results.json", {"info": {"num_trials": 2}, "tasks": [task("7")], key: []})
    for number, each in enumerate(runs):
        save(f"run/simulations/{number}.json", each)
    return "run"


@pytest.mark.parametrize("key", ["simulation_index", "simulations"])
def test_the_folder_form_loads_in_silence(save, caplog, key):
    path = folder(save, run("7"), run("7", 1), key=key)
    for paths in ([path], ["run/simulations"], ["run/results.json", "run/simulations"]):
        items = [(item.id, item.unreadable, item.expected_calls) for item in load_items(*paths)]
        assert items == [(f"7#{trial}", None, (ExpectedCall("renew", {}),)) for trial in (0, 1)]
    assert [case.id for case in load_cases(path)] == ["7"]
    assert not caplog.messages


def test_results_without_simulations_do_not_vanish_beside_a_good_file(save):
    good = save("good.json", {"tasks": [task("7")], "simulations": [run("7")]})
    empty = save("empty.json", {"tasks": [task("8")], "simulations": []})
    folder(save, run("7"), run("7", 1))
    for path in (empty, "run/results.json"):  # The second has simulations, but they are not named.
        with pytest.raises(InputError, match="hold no simulations"):
            load_items(good, path)
    assert [case.id for case in load_cases(good, empty)] == ["7", "8"]


def test_results_that_lack_some_simulations_are_inconclusive(save):
    results = {"info": {"num_trials": 2}, "tasks": [task("7")], "simulations": [run("7")]}
    for path in (save("a.json", results), folder(save, run("7"))):
        items = list(load_items(path))
        (lost,) = filter(None, (item.unreadable for item in items))
        assert len(items) == 2 and "hold 1 of 2 simulations" in lost


def test_a_simulation_without_its_results_file_is_named(save, caplog):
    (item,) = load_items(save("run/simulations/0.json", run("7")))
    assert (item.expected_calls, item.metadata["reward"]) == (None, 1)
    assert "no calls are expected" in caplog.text


def test_a_simulation_of_a_task_that_is_not_listed_is_inconclusive(save):
    path = folder(save, run("7"), run("8"))
    known, unknown = load_items(path)
    assert known.unreadable is None and "no task '8'" in unknown.unreadable


def test_the_history_that_a_task_starts_with_is_not_the_agents_work(save):
    history = [
        {"role": "user", "content": "Lend me 8"},
        {"role": "assistant", "tool_calls": [{"id": "c", "name": "lend", "arguments": {}}]},
        {"role": "tool", "id": "c", "content": "lent"},
        {"role": "assistant", "content": "It is yours"},
    ]
    results = {
        "info": {"environment_info": {"policy": "Be kind"}},
        "tasks": [task("7", initial_state={"message_history": history})],
        "simulations": [run("7", messages=history + CHAT)],
    }
    (item,) = load_items(save("a.json", results))
    assert (item.query, item.response, item.tool_calls) == ("Renew 8", "Done", ())
    (case,) = load_cases("a.json")
    assert [message.role for message in case.history] == ["user", "assistant", "tool", "assistant"]


def test_a_folder_names_an_unchecked_criterion_once(save, caplog):
    path = folder(save, run("7"), run("7", 1))
    tasks = [task("7", evaluation_criteria={"nl_assertions": ["Is kind"]})]
    save("run/results.json", {"tasks": tasks, "simulation_index": []})
    list(load_items(path))
    assert ["nl_assertions" in message for message in caplog.messages] == [True]
