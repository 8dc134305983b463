from datetime import timedelta

from evalnest import Item, Source, evaluate_sync, load_report, metrics
from evalnest.reports.render import tables


def test_a_trend_shows_no_rate_where_an_outage_hid_every_pass(tmp_path):
    def judge(response):
        raise ConnectionError("down")

    sources = [Source("local", [metrics.contains("Oslo")]), Source("judged", [judge])]
    evaluate_sync([Item(response="Oslo"), Item(response="no")], sources, journal=tmp_path)
    trend = load_report(tmp_path, interval=timedelta(hours=1)).summary()["trend"]
    assert {point["pass_rate"] for point in trend} == {None}


def test_slices_whose_values_print_alike_keep_a_row_each():
    items = [Item(response="no", metadata={"level": 1}), Item(response="Oslo", metadata={"level": "1"})]
    slices = evaluate_sync(items, [metrics.contains("Oslo")]).slices("level")
    assert {row[0].text for row in tables.slices("level", slices).rows} == {"1", "'1'"}
