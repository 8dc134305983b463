"""One module for each way of storing records. Each yields a record with the line that it starts on."""
