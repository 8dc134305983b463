import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from evalnest import Item, load_report, metrics, open_service
from evalnest.cli import stored


@pytest.fixture
def folder(tmp_path):
    with open_service([metrics.non_empty()], journal=tmp_path) as service:
        for response in ("ok", "ok", ""):
            service.submit(Item(response=response))
    return tmp_path


@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_the_report_file_of_a_window_has_its_trend(folder, name):
    load_report(folder, since=timedelta(hours=1)).write(folder / name)
    assert "From (UTC)" in (folder / name).read_text()
    load_report(folder).write(folder / name)
    assert "From (UTC)" not in (folder / name).read_text()


def test_the_command_writes_the_trend_at_its_interval(folder):
    files = ["--to", str(folder / "report.json"), "--to", str(folder / "report.pdf")]
    assert CliRunner().invoke(stored.report, [str(folder), "--interval", "999w", *files]).exit_code == 0
    (point,) = json.loads((folder / "report.json").read_text())["summary"]["trend"]
    assert (point["passed"], point["failed"], point["complete"]) == (2, 1, True)
    assert load_report(folder / "report.json").overall.failed == 1
