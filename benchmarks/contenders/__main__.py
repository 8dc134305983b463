"""Times one work of one contender: `python -m contenders NAME WORK COUNT [WIDTH]`."""

import importlib
import json
import sys

from harness import samples
from harness.timing import best, timed

name, work, *numbers = sys.argv[1:]
count, *width = map(int, numbers)
prepare = getattr(importlib.import_module(f"contenders.{name}"), work)
sample, passing = (samples.exchange, int) if width else (samples.conversation, samples.passing)


def attempt(size):
    passed, cost = timed(prepare([sample(number) for number in range(size)], *width))
    assert passed == passing(size), f"{passed} of {size} items passed"
    return cost


attempt(10)  # for whatever is imported or built on first use
print("\n" + json.dumps(best(lambda: attempt(count))))
