"""Work on a Dask cluster: one source's calls (`runtime`), or a whole batch in shards (`cluster`)."""
