import json


def test_several_runs_go_by_the_names_that_the_user_gave(cli, jsonl):
    for name, good in (("main", 40), ("same", 40), ("worse", 39)):
        jsonl(f"{name}.jsonl", *[{"query": f"q{n}", "response": "r" * (n < good)} for n in range(40)])
        cli(f"score {name}.jsonl -m non_empty --to runs/{name}.json")
    runs = "runs/main.json runs/same.json small=runs/worse.json"
    assert cli(f"compare {runs}").exit_code == 0
    result = cli(f"compare {runs} --max-broke 0 --json")
    verdicts = {run["name"]: run["verdict"] for run in json.loads(result.stdout)["runs"]}
    assert (result.exit_code, verdicts) == (1, {"main": None, "same": "pass", "small": "fail"})
    assert "no case reports it" in cli(f"compare {runs} --max-cost-rise 150%").stdout
    assert cli("compare runs/main.json").exit_code == 2
