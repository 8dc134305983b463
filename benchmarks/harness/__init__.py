"""What the benchmarks share. Only `server` imports evalnest, so the rest also runs beside a peer."""
