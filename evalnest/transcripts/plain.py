"""The old name of `coerce`, until the providers import that."""

from evalnest.transcripts.coerce import Fields, as_text, decoded, describe_shape, fields_of, first, several

__all__ = ["Fields", "as_text", "decoded", "describe_shape", "fields_of", "first", "several"]
