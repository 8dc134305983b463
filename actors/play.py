"""Playing one conversation: set up the environment, alternate user and agent, take the state, tear down."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from attrs import frozen

from evalnest.actors.conversation import NOT_RUN, Conversation
from evalnest.actors.environment import OpenEnvironment, open_cleanup
from evalnest.actors.participants import ConversationOptions, Participant
from evalnest.kernel import Call, CallNotMade, CallTimedOut, Promise, run_in_thread
from evalnest.model import Ending, Reply, UsageError
from evalnest.model.agent import Dialogue, Session, Turn
from evalnest.model.errors import describe
from evalnest.model.outages import excuse
from evalnest.model.structured import is_structured, json_text
from evalnest.model.user import NextTurn, UserTurn

log = logging.getLogger("evalnest")


class _Step(NamedTuple):
    """What is being waited for, and so who is to blame if it fails."""

    what: str
    ending: Ending


_STARTING = _Step(NOT_RUN, Ending.HARNESS_ERROR)
_SET_UP = _Step("the environment's set-up failed", Ending.ENVIRONMENT_ERROR)
_OPENING = _Step("the adapter could not begin the conversation", Ending.HARNESS_ERROR)
_USER = _Step("the user failed", Ending.USER_ERROR)
_AGENT = _Step("the agent failed", Ending.AGENT_ERROR)
_RECORDING = _Step("the conversation could not be recorded", Ending.HARNESS_ERROR)
_STATE = _Step("the environment's state() failed", Ending.ENVIRONMENT_ERROR)
_TEAR_DOWN = _Step("the environment's tear-down failed", Ending.ENVIRONMENT_ERROR)


class _Abandoned(BaseException):
    """The conversation has timed out or been cancelled, so nothing more may be recorded."""


@frozen
class Stage:
    """What the conversations of one run share."""

    options: ConversationOptions
    concurrency: int
    now: Callable[[], float]
    session: Session | None
    model_user: NextTurn | None
    start_on_host: Callable[[Awaitable[Any], Conversation], Promise[Any]] | None
    """Set when conversations run in threads. It has the host's loop await a turn, under the timeout."""


class Play:
    """`run` plays a conversation. If that is cut short, `interrupt` closes it, from any thread."""

    def __init__(self, conversation: Conversation, stage: Stage) -> None:
        self.conversation, self._stage = conversation, stage
        self.torn_down: Promise[None] | None = None
        self._step = _STARTING
        self._asking: tuple[str, Any, float] = "", None, 0.0

    async def run(self, running: Call) -> bool:
        """Returns False if it was interrupted. Each step restarts the timeout of `running`, its call."""
        self._running, stage = running, self._stage
        try:
            if stage.options.environment is None and stage.session is None:
                await self._talk(None)
            else:
                await self._run_with_resources()
        except _Abandoned:
            return False
        finally:
            self.conversation.context.end()
            del self._running  # a cycle would leave each conversation to the garbage collector
        return True

    def interrupt(self, error: BaseException, now: float) -> None:
        """End the step in progress, because it raised, timed out or could not begin."""
        conversation, step = self.conversation, self._step
        if step is not _AGENT:
            why = str(error) if isinstance(error, CallTimedOut) else excuse(error) or describe(error)
            return conversation.give_up(f"{step.what}: {why}", step.ending)
        query, call, began = self._asking
        why, ended = self._blame(error, isinstance(call, Turn))
        reply = call.so_far(why) if isinstance(call, Turn) else Reply((), error=why, calls_recorded=False)
        conversation.add_turn(query, reply, now - began)
        if ended in (Ending.AGENT_ERROR, Ending.TIMEOUT):
            conversation.end_failure_as(ended)
        else:
            conversation.give_up(why, ended)
        return None

    async def _run_with_resources(self) -> None:
        stage, conversation = self._stage, self.conversation
        context, environment, dialogue = conversation.context, None, None
        self.torn_down = Promise()
        try:
            async with open_cleanup(stage.options.timeout) as stack:
                try:
                    if stage.options.environment is not None:
                        self._begin(_SET_UP)
                        environment = OpenEnvironment(stage.options.environment, stack, stage.concurrency)
                        await environment.set_up(context.case)
                        context.environment = environment.value
                        names = stage.options.agent_function.names
                        conversation.unwatched = "environment" in names or "tools" not in names
                    if stage.session is not None:
                        self._begin(_OPENING)
                        dialogue = await stage.session.open(context)
                        stack.push_async_callback(_close, dialogue)
                    await self._talk(dialogue)
                    if environment is not None:
                        await self._take_state(environment)
                except Exception as error:
                    self._stop(error)
                self._begin(_TEAR_DOWN)
        except Exception as error:
            if not self._running.restart_timeout():
                log.warning("%s after an interrupted conversation: %s", _TEAR_DOWN.what, type(error).__name__)
                raise _Abandoned from None
            self._step = _TEAR_DOWN
            self._stop(error)
        finally:
            self.torn_down.resolve(None)

    async def _talk(self, dialogue: Dialogue | None) -> None:
        conversation, case = self.conversation, self.conversation.case
        script: list[Any] = list(case.followups)
        if case.query is not None:
            script.insert(0, case.query if case.input is None else conversation.context.case.input)
        try:
            for message in script:
                if conversation.ended is None:
                    await self._ask_agent(message, dialogue)
            options = self._stage.options
            while conversation.ended is None and options.user is not None and options.has_user_for(case):
                turn = await self._ask_user()
                if turn.message is not None and conversation.turns < options.max_turns:
                    await self._ask_agent(turn.message, dialogue)
                elif not turn.is_last:
                    conversation.fail(
                        f"the user was not done at max_turns={options.max_turns}", Ending.MAX_TURNS
                    )
                if turn.is_last and conversation.ended is None:
                    conversation.ended = Ending.USER_DONE
            conversation.conclude()
        except Exception as error:
            self._stop(error)

    async def _ask_agent(self, message: Any, dialogue: Dialogue | None) -> None:
        stage, conversation = self._stage, self.conversation
        agent, query = stage.options.agent_function, json_text("the user's message", message)
        self._step = _STARTING
        conversation.context.log.calls.clear()  # A user's own calls are not the agent's.
        call = agent.bound(conversation.context) if dialogue is None else dialogue.turn(conversation.messages)
        self._asking = query, call, (began := stage.now())
        self._begin(_AGENT)
        held_up_before = self._running.held_up
        returned = await self._call(agent, call, message)
        self._begin(_RECORDING)
        conversation.add_held_up(self._running.held_up - held_up_before)
        conversation.add_turn(query, returned, stage.now() - began)
        if why := conversation.context.unanswered:
            conversation.give_up(why, Ending.UNANSWERED)
        elif why := conversation.context.log.outage:
            conversation.give_up(why, Ending.OUTAGE)

    async def _ask_user(self) -> UserTurn:
        stage, conversation = self._stage, self.conversation
        self._begin(_USER)
        began = stage.now()
        if stage.model_user is not None:
            turn = await stage.model_user(conversation.case, tuple(conversation.messages))
        else:
            user = stage.options.user_function
            assert user is not None
            message = await self._call(user, user.bound(conversation.context))
            turn = UserTurn(message, is_last=message is None)
        self._begin(_USER)
        conversation.add_user_time(stage.now() - began, turn.usage)
        if turn.message is None and not conversation.turns:
            raise UsageError("it ended the conversation before it began")
        if isinstance(turn.message, str) and not turn.message.strip():
            raise UsageError("it returned empty text; return a message, or None to end")
        if not isinstance(turn.message, str | None) and not is_structured(turn.message):
            raise UsageError(f"it returned a {type(turn.message).__name__}; return a message, or None to end")
        return turn

    async def _take_state(self, environment: OpenEnvironment) -> None:
        self._begin(_STATE)
        state = await environment.state()
        self._begin(_STATE)
        self.conversation.state = state
        if state is None and self.conversation.case.expected_state is not None:
            raise UsageError(
                "the case has an expected_state, so the environment must have one that gives data"
            )

    async def _call(self, participant: Participant, function: Callable[..., Any], *arguments: Any) -> Any:
        stage = self._stage
        if participant.is_async or stage.start_on_host is not None:
            returned = function(*arguments)
        else:
            call = partial(function, *arguments)
            returned = await run_in_thread(call, owner=participant.given, concurrency=stage.concurrency)
        if not inspect.isawaitable(returned):
            return returned
        if stage.start_on_host is None:
            return await returned
        result = stage.start_on_host(returned, self.conversation)
        while not result.wait_sync(min(stage.options.timeout / 4, 60)):
            self._begin(self._step)  # The host's timeout decides, since it allows for a blocked loop.
        return result.result_sync()

    def _begin(self, step: _Step) -> None:
        if not self._running.restart_timeout():
            raise _Abandoned
        self._step = step

    def _stop(self, error: Exception) -> None:
        self._begin(self._step)
        self.interrupt(error, self._stage.now())
        self._step = _RECORDING

    def _blame(self, error: BaseException, in_adapter: bool) -> tuple[str, Ending]:
        """Why a turn of the agent ended in `error`. An adapter never raises the agent's own failure."""
        context = self.conversation.context
        if context.unanswered:
            return context.unanswered, Ending.UNANSWERED
        if isinstance(error, CallNotMade):
            return f"{NOT_RUN} to its end: {error}", Ending.HARNESS_ERROR
        if isinstance(error, CallTimedOut):
            return f"timeout: {error}", Ending.TIMEOUT
        if outage := excuse(error) or context.log.outage:
            return outage, Ending.OUTAGE
        if context.log.reshaped and isinstance(error, TypeError | AttributeError | ValueError):
            why = f"the case changed the shape of the result of {context.log.reshaped}"
            return f"{why}, and then the agent raised {describe(error)}", Ending.HARNESS_ERROR
        if in_adapter and isinstance(error, Exception):
            return f"the adapter failed: {describe(error)}", Ending.HARNESS_ERROR
        return describe(error), Ending.AGENT_ERROR


async def _close(dialogue: Dialogue) -> None:
    """The conversation is complete by now, so a fault here changes no verdict."""
    try:
        await dialogue.aclose()
    except Exception as error:
        log.warning("an adapter could not close a conversation: %s", type(error).__name__)
