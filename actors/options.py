"""The former home of `ConversationOptions`."""

from evalnest.actors.participants import ConversationOptions

__all__ = ["ConversationOptions"]
