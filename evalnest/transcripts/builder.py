"""Builds a conversation from the messages and parts that the format readers find."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve
from msgspec import Struct

from evalnest.llm.finish import Problem, finish_problem
from evalnest.model import InputError, Message, ToolOutcome, Usage, UsageError
from evalnest.model.codec import parse
from evalnest.model.conversation import Role
from evalnest.model.frozen import freeze
from evalnest.transcripts.coerce import as_data, as_text, fields_of
from evalnest.transcripts.pairing import OpenCalls, PendingCall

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
_CUT_SHORT: dict[Problem | None, str] = {"cut_off": "length", "filtered": "content_filter"}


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
        return given if isinstance(given, dict) else dict(fields_of(given)) or as_text(given)
    try:
        parsed = parse(given)
        return freeze(parsed) if type(parsed) is dict else given
    except (ValueError, RecursionError, UsageError):  # Not JSON, or nested too deeply to store as data.
        return given if given.strip() else {}


class PendingMessage(Struct):
    """A `Message` whose calls may still be waiting for their results."""

    role: Role
    text: str | None
    calls: Sequence[PendingCall]
    author: Any
    reasoning: str | None = None
    extras: tuple[Any, ...] = ()
    finish_reason: str | None = None

    def finish(self) -> Message:
        calls = tuple(map(PendingCall.finish, self.calls))
        author = self.author if type(self.author) is str else None
        return Message(
            self.role, self.text, calls, None, author, self.reasoning, self.extras, self.finish_reason
        )


class Draft:
    """A message that is being read part by part."""

    __slots__ = ("author", "calls", "extras", "hidden", "keep_empty", "reasoning", "role", "texts")

    def __init__(self, role: Role, author: str | None, *, keep_empty: bool) -> None:
        self.role, self.author, self.keep_empty = role, author, keep_empty
        self.texts: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[PendingCall] = []
        self.extras: list[Any] = []
        self.hidden = False

    def message(self) -> PendingMessage | None:
        if not (self.keep_empty or self.texts or self.calls or self.reasoning or self.extras or self.hidden):
            return None
        # A model's text parts are pieces of one text: citations split them in mid-sentence.
        text = ("" if self.role == "assistant" else "\n").join(self.texts)
        if self.role == "assistant" and "think>" in text:
            thought, text = _without_thinking(text)
            self.reasoning.append(thought)
        return PendingMessage(
            self.role,
            None if self.hidden else text,
            self.calls,
            self.author,
            "\n\n".join(filter(None, self.reasoning)) or None,
            tuple(self.extras),
        )


class TranscriptBuilder:
    """Collects one conversation: `add` takes a whole message, and `begin` opens one for parts."""

    def __init__(self) -> None:
        self.entries: list[Message | PendingMessage] = []
        self._finished: tuple[Message, ...] = ()
        self.draft: Draft | None = None
        self.usage: Usage | None = None
        self.model: str | None = None
        self.calls_recorded = True
        self.orphans = 0
        self.hosted: list[str] = []
        """The tools that the provider ran itself, which a request's definitions may not name."""
        self._open = OpenCalls()

    def add(self, message: Message) -> None:
        if self.draft is not None:
            self.end()
        self.entries.append(message)

    def begin(self, role: Role, author: str | None = None, *, keep_empty: bool = True) -> Draft:
        self.end()
        self.draft = Draft(role, author, keep_empty=keep_empty)
        return self.draft

    def end(self) -> None:
        if self.draft is not None and (message := self.draft.message()):
            self.entries.append(message)
        self.draft = None

    def finish(self) -> tuple[Message, ...]:
        if self.draft is not None:
            self.end()
        if len(self._finished) != len(self.entries):  # A call changes only when its result is added.
            try:
                self._finished = tuple(
                    [each.finish() if isinstance(each, PendingMessage) else each for each in self.entries]
                )
            except UsageError as error:
                raise InputError(str(error)) from None
        return self._finished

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

    def call(self, name: Any, arguments: Any, id: Any, *, hosted: bool = False) -> None:
        """Add a call to the open message."""
        if hosted:
            self.hosted.append(name)
        self.current.calls.append(self.open_call(name, read_arguments(arguments), id))

    def open_call(self, name: Any, arguments: Any, id: Any) -> PendingCall:
        """A call that waits for its result, for the caller to put in a message."""
        if not isinstance(name, str):
            raise InputError(f"a tool call has {name!r:.60} for a name")
        if type(id) is not str or not id:
            id = _label(id)
        call = PendingCall(name, arguments, id)
        self._open.add(call)
        return call

    def result(
        self,
        id: Any,
        text: str | None,
        name: str | None = None,
        outcome: ToolOutcome | None = None,
        extras: tuple[Any, ...] = (),
    ) -> None:
        """Add a tool message and give it to its call. `outcome` is for what the format itself flags."""
        if type(id) is not str or not id:
            id = _label(id)
        if type(name) is not str:
            name = None
        call = self._open.claim(id, name)
        if call is None:
            self.orphans += 1
        else:
            id, name = call.id or id, call.name
            call.settle(text, outcome)
        if (draft := self.draft) is not None:
            # A result interrupts the message that holds it, and is no turn of that message's speaker.
            draft.keep_empty = False
            self.begin(draft.role, draft.author, keep_empty=False)
        self.entries.append(Message("tool", text, (), id, name, None, extras))

    def stopped(self, reason: Any) -> None:
        """Note that the model's last reply was cut off or filtered, if `reason` says so."""
        if (cause := _CUT_SHORT.get(finish_problem(reason))) is None:
            return
        self.end()
        if self.entries and self.entries[-1].role == "assistant":
            last = self.entries[-1]
            if isinstance(last, Message):
                self.entries[-1] = evolve(last, finish_reason=cause)
            else:
                last.finish_reason = cause
            self._finished = ()

    def history_missing(self) -> None:
        """Note a gap in the record. Once the user has spoken, it may hide calls that would be scored."""
        self.end()
        if self.calls_recorded and self.entries:
            self.calls_recorded = self.entries[-1].role == "system"

    def spent(self, usage: Usage, model: Any = None) -> None:
        """Count one model response."""
        self.usage = usage if self.usage is None else self.usage + usage
        if model and isinstance(model, str):
            self.model = model


def _label(id: Any) -> str | None:
    return None if id is None or id == "" else str(id)


def _without_thinking(text: str) -> tuple[str, str]:
    """Inline reasoning and the answer. Either tag may be missing: unsent, or cut off."""
    thought, closed, answer = text.partition("</think>")
    opened = thought.lstrip().startswith("<think>")
    is_quoted = "<think>" in thought or (thought.endswith(("`", '"', "'")) and answer[:1] == thought[-1])
    if not opened and (not closed or is_quoted):
        return "", text
    return thought.strip().removeprefix("<think>").strip(), answer.lstrip()
