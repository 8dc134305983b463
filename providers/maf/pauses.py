"""MAF's requests for approval or input, from an agent or a workflow, and the responses that they take."""

from typing import Any

import agent_framework as maf
import pydantic

from evalnest.model import UsageError
from evalnest.model.context import ConversationContext
from evalnest.providers.agents.recording import Recording


def is_approval(request: Any, response_type: Any = None) -> bool:
    return response_type is bool or getattr(request, "type", None) == "function_approval_request"


def approval_for(request: Any, context: ConversationContext, recording: Recording) -> Any:
    """The response that the case's next approval makes."""
    if not isinstance(request, maf.Content) or (call := request.function_call) is None:
        return context.approve()
    approved = context.approve(call.name or "")
    recording.run(call.call_id).denied = not approved
    return request.to_function_approval_response(approved)


def question_in(request: Any) -> Any:
    """What the user is asked. None where an agent has answered, and only offers the user the next turn."""
    if isinstance(request, maf.Content):
        if request.type != "function_call":
            raise UsageError(f"the agent paused for {request.type}, which no case can answer")
        return request.parse_arguments()
    return None if isinstance(getattr(request, "agent_response", None), maf.AgentResponse) else request


def answer_to(request: Any, response_type: Any, recording: Recording) -> Any:
    """The user's turn, as the type of response that `request` takes."""
    if isinstance(request, maf.Content):  # a call to a tool that the app runs
        return maf.Content.from_function_result(request.call_id or "", result=recording.query)
    if response_type == list[maf.Message]:
        return [maf.Message("user", [recording.query])]
    if response_type is str:
        return recording.query
    try:
        return pydantic.TypeAdapter(response_type).validate_python(recording.input)
    except (pydantic.ValidationError, pydantic.PydanticUserError):
        raise UsageError(
            f"the workflow asked for a {response_type}, and the user's turn is none; give MAFWorkflow resume="
        ) from None
