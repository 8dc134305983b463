"""A run's corrected rates, kept between requests, and their table."""

import time
from collections.abc import Mapping
from functools import partial

from evalnest.analysis.calibration import RunRate
from evalnest.api.run_calibration import OVERALL, corrected_rates
from evalnest.formatting import line, percent
from evalnest.journal.labels import RANDOM_QUEUE
from evalnest.reports.render.view import Gauge, Table, TableCell
from evalnest.web.viewer.cache import BackgroundCache
from evalnest.web.viewer.site import Visit


def rates_of(visit: Visit, *, wait: float | None) -> Mapping[str, RunRate] | None:
    """None if the first are not there after `wait` seconds. A live run is read only once a minute."""
    run = visit.run
    if not (drawn := [label for label in run.labels() if label.origin == RANDOM_QUEUE]):
        return {}
    cache = visit.site.keep(rates_of, BackgroundCache[Mapping[str, RunRate]](16))
    state = time.time() // 60 if run.is_live(visit.overview().row.info) else run.revision()
    compute = partial(corrected_rates, run.folder, drawn)
    return visit.shows(cache.get(run.name, (state, tuple(drawn)), compute, wait=wait, renew=0.1))


def rates_table(rates: Mapping[str, RunRate]) -> Table:
    rows = [
        [
            TableCell("whole items" if key == OVERALL else line(key, 100)),
            TableCell(percent(rate.value)),
            TableCell("–".join(map(percent, rate.interval)), tone="idle"),
            TableCell(chart=Gauge(value=rate.value, interval=rate.interval)),
            TableCell(f"{rate.labels:,} of {rate.items:,}", query={"sample": key, "window": ""}),
        ]
        for key, rate in rates.items()
    ]
    note = "The share of the items that people would call good, from their scores and the queue's labels."
    if any(rate.erased for rate in rates.values()):
        note += " Where labels were given after an erasure, it leaves out the erased items, which may differ."
    return Table("Corrected rates", ["Labelled", "Good", "95% interval", "", "Labels"], rows, note)
