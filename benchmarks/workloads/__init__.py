"""The rows of interfaces.py."""

from workloads import commands, files, running
from workloads.workload import Workload

WORKLOADS: dict[str, Workload] = running.WORKLOADS | commands.WORKLOADS | files.WORKLOADS
