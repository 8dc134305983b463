from datetime import timedelta

from evalnest import Gate, evaluate_sync, load_report, metrics


def test_a_window_does_not_borrow_the_verdict_of_an_early_stop(tmp_path):
    cases, gate = [f"case {number}" for number in range(1000)], Gate(min_pass_rate=0.5)
    report = evaluate_sync(
        cases, [metrics.non_empty()], agent=lambda query: "ok", gate=gate, stop_early=True, journal=tmp_path
    )
    assert report.info.stopped_early and load_report(tmp_path).verdict == "pass"
    window = load_report(tmp_path, until=timedelta(days=1))
    assert (len(window.items), window.verdict, window.info.stopped_early) == (0, "inconclusive", None)
