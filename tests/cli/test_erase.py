import pytest

TURNS = [("user", "I am Åse"), ("assistant", "Hello"), ("user", "Bye"), ("assistant", "Bye")]
CHAT = ["chat/turn-1", "chat/turn-2"]


@pytest.fixture
def run(cli, jsonl):
    jsonl(
        "runs.jsonl",
        {"id": "chat", "messages": [{"role": role, "content": text} for role, text in TURNS], "user": 420},
        {"id": "a", "response": "Hello Stan", "user": 42.0, "vip": True, "tags": ["eu"]},
        {"id": "ab", "response": "Hello", "vip": False, "orders": {"ann@example.com": 4111}},
    )
    cli("score runs.jsonl -m non_empty --split per_turn --out run")


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--id a", ["a"]),
        ("--id chat", CHAT),
        ("--id chat/turn-1", CHAT),
        ("--tag eu --id ab", ["a", "ab"]),
        ("--text åSE", CHAT),
        ("--text stan", ["a"]),  # which is also in "assistant"
        ("--text ann@example.com", ["ab"]),
        ("--text 4111", ["ab"]),
        ("--metadata user=42", ["a"]),
        ("--metadata vip=true", ["a"]),
    ],
)
def test_it_erases_what_a_dry_run_lists(cli, run, options, ids):
    listed = cli(f"erase run {options} --dry-run")
    assert (listed.stdout.split(), listed.stderr) == (ids, "")
    assert cli(f"erase run {options}").stdout.startswith(f"Erased {len(ids)} item")
    assert cli(f"erase run {options} --dry-run").stdout == ""


def test_an_option_that_matches_nothing_is_named(cli, run):
    result = cli("erase run --id a --id typo")
    assert (result.stdout, result.stderr) == (
        "Erased 1 item.\n",
        "evalnest: warning: no item matches --id typo\n",
    )
    assert cli("erase run --metadata user=").exit_code == 2


def test_an_experiment_is_erased_whole(cli, folder):
    def holders():
        return {path.name for path in folder.glob("run/**/*.*") if b"Narvik" in path.read_bytes()}

    (folder / "suite.py").write_text(
        "from evalnest import metrics\n"
        "cases, sources = ['Narvik', 'Oslo'], [metrics.non_empty()]\n"
        "agents = {'old': lambda query: query, 'new': lambda query: ''}"
    )
    cli("run --out run --to run/comparison.md")
    (folder / "run" / "notes.md").write_text("Narvik")
    assert cli("erase run --text nowhere").exit_code == 0 and "comparison.html" in holders()
    assert "an experiment's other runs" in cli("erase run/old --text nowhere").stderr
    assert cli("erase run --text narvik --dry-run").stdout == "old: case-1\nnew: case-1\n"
    result = cli("erase run --text narvik")
    assert (result.stdout, "notes.md" in result.stderr) == ("Erased 2 items.\n", True)
    assert holders() == {"notes.md"}
