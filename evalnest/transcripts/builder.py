"""Where every format puts what it reads. Calls are paired with their results here, and nowhere else."""

import json
from collections import defaultdict, deque
from typing import Any

from evalnest.model import InputError, Message, ToolCall, ToolOutcome, Usage
from evalnest.model.conversation import Role
from evalnest.transcripts.failures import looks_like_error
from evalnest.transcripts.plain import as_data, as_text, fields_of

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "agent": "assistant",
    "tool": "tool",
    "function": "tool",
}
_OK, _ERROR, _UNKNOWN = ToolOutcome.OK, ToolOutcome.ERROR, ToolOutcome.UNKNOWN
# A call is completed in place when its result arrives. Nobody else has seen it by then.
_complete = object.__setattr__


def role_of(name: Any) -> Role:
    role = ROLES.get(str(name).strip().lower())
    if role is None:
        raise InputError(f"the role {name!r} is unknown; use system, user, assistant or tool")
    return role


def read_arguments(given: Any) -> Any:
    """A dict where the arguments are a JSON object or empty; otherwise their text, untouched."""
    if type(given) is not str:
        if given is None:
            return {}
        return given if type(given) is dict else dict(fields_of(given)) or as_text(given)
    try:
        parsed = json.loads(given)
    except (ValueError, RecursionError):
        return given if given.strip() else {}
    return parsed if type(parsed) is dict else given


class Draft:
    """A message that is being read part by part."""

    __slots__ = ("author", "calls", "extras", "hidden", "keep_empty", "reasoning", "role", "texts")

    def __init__(self, role: Role, author: str | None, *, keep_empty: bool) -> None:
        self.role, self.author, self.keep_empty = role, author, keep_empty
        self.texts: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[ToolCall] = []
        self.extras: list[Any] = []
        self.hidden = False

    def message(self) -> Message | None:
        if not (self.keep_empty or self.texts or self.calls or self.reasoning or self.extras or self.hidden):
            return None
        # A model's text parts are pieces of one text: citations split them in mid-sentence.
        text = ("" if self.role == "assistant" else "\n").join(self.texts)
        if self.role == "assistant" and "think>" in text:
            thought, text = _without_thinking(text)
            self.reasoning.append(thought)
        return Message(
            self.role,
            None if self.hidden else text,
            tuple(self.calls),
            author=self.author,
            reasoning="\n\n".join(filter(None, self.reasoning)) or None,
            extras=tuple(self.extras),
        )


class Builder:
    """Collects one conversation: `add` takes a whole message, and `begin` opens one for parts."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.draft: Draft | None = None
        self.usage: Usage | None = None
        self.model: str | None = None
        self.calls_recorded = True
        self.orphans = 0
        self._open: dict[str | None, deque[ToolCall]] = {}
        self._answered: set[int] = set()
        self._unindexed: list[ToolCall] = []
        self._by_name: dict[str | None, deque[ToolCall]] | None = None

    def add(self, message: Message) -> None:
        if self.draft is not None:
            self.end()
        self.messages.append(message)

    def begin(self, role: Role, author: str | None = None, *, keep_empty: bool = True) -> Draft:
        self.end()
        self.draft = Draft(role, author, keep_empty=keep_empty)
        return self.draft

    def end(self) -> None:
        if self.draft is not None and (message := self.draft.message()):
            self.messages.append(message)
        self.draft = None

    def finish(self) -> tuple[Message, ...]:
        if self.draft is not None:
            self.end()
        return tuple(self.messages)

    @property
    def current(self) -> Draft:
        """The open message. Parts that arrive outside any message are the model's."""
        return self.draft or self.begin("assistant", keep_empty=False)

    def text(self, text: Any) -> None:
        """Add text to the open message. None stands for text that was not captured."""
        draft = self.current
        if text is None:
            draft.hidden = True
        elif text != "":
            draft.texts.append(as_text(text))

    def reasoning(self, text: Any) -> None:
        if text:
            self.current.reasoning.append(as_text(text))

    def extra(self, part: Any) -> None:
        self.current.extras.append(as_data(part))

    def call(self, name: Any, arguments: Any, id: Any = None) -> None:
        """Add a call to the open message."""
        self.current.calls.append(self.open_call(name, read_arguments(arguments), id))

    def open_call(self, name: Any, arguments: Any, id: Any) -> ToolCall:
        """A call that waits for its result, for the caller to put in a message."""
        if type(name) is not str:
            raise InputError(f"a tool call has {name!r:.60} for a name")
        if type(id) is not str or not id:
            id = _label(id)
        call = ToolCall(name, arguments, id)
        if id in self._open:
            self._open[id].append(call)
        else:
            self._open[id] = deque((call,))
        self._unindexed.append(call)
        return call

    def result(
        self,
        id: Any,
        text: str | None,
        name: str | None = None,
        outcome: ToolOutcome | None = None,
        extras: tuple[Any, ...] = (),
    ) -> ToolCall | None:
        """Add a tool message and give it to its call. `outcome` is for what the format itself flags."""
        if type(id) is not str or not id:
            id = _label(id)
        call = self._claim(id, name)
        if call is None:
            self.orphans += 1
        else:
            id, name = call.id or id, call.name
            if outcome is None or outcome is _OK:
                if text is None:
                    outcome = outcome or _UNKNOWN
                elif looks_like_error(text):
                    outcome = _ERROR
                    _complete(call, "inferred", True)
                else:
                    outcome = _OK
            _complete(call, "result", text)
            _complete(call, "outcome", outcome)
        if (draft := self.draft) is not None:
            # A result interrupts the message that holds it, and is no turn of that message's speaker.
            draft.keep_empty = False
            self.begin(draft.role, draft.author, keep_empty=False)
        self.messages.append(Message("tool", text, (), id, name, None, extras))
        return call

    def spent(self, usage: Usage, model: Any = None) -> None:
        """Count one model response."""
        self.usage = usage if self.usage is None else self.usage + usage
        if model and isinstance(model, str):
            self.model = model

    def _claim(self, id: str | None, name: str | None) -> ToolCall | None:
        """The oldest open call with this id; without ids, with this name; without a name, of all."""
        if id is not None:
            call = self._oldest(self._open.get(id))
            if call is not None or None not in self._open:
                return call
        if self._by_name is None:
            self._by_name = defaultdict(deque)
        for waiting in self._unindexed:
            self._by_name[waiting.name].append(waiting)
            self._by_name[None].append(waiting)
        self._unindexed.clear()
        return self._oldest(self._by_name.get(name) if name or id is None else self._open[None])

    def _oldest(self, calls: deque[ToolCall] | None) -> ToolCall | None:
        while calls:
            call = calls.popleft()
            if id(call) not in self._answered:
                self._answered.add(id(call))
                return call
        return None


def _label(id: Any) -> str | None:
    return None if id is None or id == "" else str(id)


def _without_thinking(text: str) -> tuple[str, str]:
    """Inline reasoning and the answer. Some servers send only the closing tag; a cut reply has only the first."""
    thought, closed, answer = text.partition("</think>")
    opened = thought.lstrip().startswith("<think>")
    if not opened and (not closed or "<think>" in thought):
        return "", text
    return thought.strip().removeprefix("<think>").strip(), answer.lstrip()
