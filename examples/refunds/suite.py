"""evalnest run examples/refunds/suite.py

It needs no key and no framework. To use one, import `in_maf` or another builder in its place.
"""

from pathlib import Path

import scripted_model
from refund_agents import with_no_framework
from shop import open_shop

from evalnest import load_cases

agent = with_no_framework(scripted_model.serve())
environment = open_shop
cases = load_cases(Path(__file__).with_name("cases.yaml"))
