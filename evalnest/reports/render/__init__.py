"""Reports and comparisons as files.

`overview` and `changes` turn the statistics into one `View`. `selection`, `trees` and `transcripts`
add single items to it. The other modules each lay that out in one format.
"""

from evalnest.reports.render.files import check_path, write

__all__ = ["check_path", "write"]
