import subprocess
import sys

import pytest
import trio

from evalnest import Outage, UsageError, load_report, metrics, open_service, redact_text
from evalnest.journal import load_labels

TOKEN = "Bearer not-a-real-token"


def recorded(agent, *arguments, query=None, **keywords):
    with open_service([metrics.non_empty()]) as service:
        service.record(agent, query=query)(*arguments, **keywords)
    (result,) = service.snapshot().items
    assert TOKEN not in repr(result)
    return result.item.query, result.verdict


def test_the_query_has_a_usual_name_or_is_the_only_candidate():
    assert recorded(lambda a, question: "Oslo", TOKEN, "Capital?") == ("Capital?", "pass")
    assert recorded(lambda authorization, text: "Oslo", TOKEN, "Capital?") == ("Capital?", "pass")
    assert recorded(lambda *args, **kwargs: "Oslo", TOKEN, prompt="Capital?") == ("Capital?", "pass")
    assert recorded(lambda a, b: "Oslo", TOKEN, "Capital?", query="b") == ("Capital?", "pass")
    assert recorded(lambda api_key, body: "Oslo", TOKEN, 7) == (None, "inconclusive")


def test_an_unclear_query_stores_nothing_and_is_logged_once(caplog):
    with open_service([metrics.non_empty()]) as service:
        agent = service.record(lambda a, b: TOKEN)
        assert [agent(TOKEN, "Capital?") for _ in range(3)] == [TOKEN] * 3
        with pytest.raises(UsageError, match="no argument 'txt'"):
            service.record(query="txt")(lambda text: "")
    report = service.snapshot()
    assert [each.verdict for each in report.items] == ["inconclusive"] * 3
    assert TOKEN not in repr(report.items) + caplog.text
    assert caplog.text.count("any of a, b may be the query") == 1


async def test_cancelled_calls_dropped_streams_and_outages_count_as_inconclusive(autojump_clock):
    async with open_service([metrics.non_empty()]) as service:

        @service.record
        async def hangs(query):
            await trio.sleep_forever()

        @service.record
        def streams(query):
            yield from "ab"

        @service.record
        def unlucky(query):
            raise Outage("the model is down")

        with trio.move_on_after(1):
            await hangs("first")
        stream = streams("second")
        next(stream)
        stream.close()
        with pytest.raises(Outage):
            unlucky("third")
    assert [(each.item.query, each.verdict) for each in service.snapshot().items] == [
        (query, "inconclusive") for query in ("first", "second", "third")
    ]


FORKING = """
import os, sys
from evalnest import Item, metrics, open_service
with open_service([metrics.non_empty()], journal=sys.argv[1]) as service:
    service.submit(Item(response="x")).result_sync()
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    else:
        print(service.submit(Item(response="x")).result_sync(0).scores["local:non_empty"].reason)
        print(service.check_sync(Item(response="x")).verdict, service.statistics().sources["local"].skipped)
"""


def test_a_forked_child_is_told_why_nothing_is_scored_and_the_loss_is_on_record(tmp_path):
    ended = subprocess.run(
        [sys.executable, "-c", FORKING, tmp_path], capture_output=True, text=True, timeout=60
    )
    assert ended.returncode == 0, ended.stderr
    reason, counts = ended.stdout.splitlines()
    assert "opened before a fork" in reason
    assert counts == "inconclusive 2"
    report = load_report(tmp_path)
    assert report.verdict == "inconclusive"
    assert "before a fork" in " ".join(report.info.notes)


@pytest.mark.parametrize("redact", [redact_text(lambda text: text.replace("4111", "#")), lambda item: item])
def test_a_labels_note_and_author_are_redacted(tmp_path, redact):
    with open_service([metrics.non_empty()], journal=tmp_path, redact=redact) as service:
        for author in ("a4111", "b4111"):
            service.add_label("chat-7", False, note="you charged 4111", author=author)
    assert len(labels := load_labels(tmp_path)) == 2
    assert not any("charged 4111" in each.note or each.author.endswith(("a4111", "b4111")) for each in labels)
