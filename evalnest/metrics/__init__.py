"""The built-in metrics. Each has one name: for its function, its key and the command line."""

from evalnest.metrics import benchmarks as benchmarks
from evalnest.metrics import presets as presets
from evalnest.metrics.code import *  # noqa: F403
from evalnest.metrics.judged import *  # noqa: F403
from evalnest.model.metric import function as function
