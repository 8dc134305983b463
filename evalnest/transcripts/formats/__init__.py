"""One module for each message format. Each has `claims(message)` and `read(builder, message)`."""
