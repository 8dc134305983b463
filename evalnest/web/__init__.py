"""What evalnest serves over HTTP. It needs the extra `web`."""
