import subprocess
import sys
from pathlib import Path

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"


def test_a_flapping_source_leaks_nothing_and_every_item_is_counted():
    """In a process of its own, whose memory and threads are only the service's."""
    options = ["--items", "12000", "--cycles", "3", "--baseline", "0.33"]
    ended = subprocess.run([sys.executable, SOAK, *options], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "local: 12,000 scored" in ended.stdout
