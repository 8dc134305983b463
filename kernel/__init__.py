"""A small actor kernel on trio, for trio, asyncio and plain threads. It knows nothing of evaluation."""

from evalnest.kernel._actor import Actor, Child, Statistics
from evalnest.kernel._bridge import host_is_trio, open_background, open_background_sync, run_on_asyncio
from evalnest.kernel._dispatch import Dispatcher, Place, dispatch, open_dispatcher, place_of
from evalnest.kernel._errors import (
    ActorCrashed,
    CallNotMade,
    CallTimedOut,
    KernelError,
    MailboxClosed,
    MailboxFull,
    NotSendable,
    RestartsExhausted,
    WorkerLost,
)
from evalnest.kernel._log import Log, Reader
from evalnest.kernel._mailbox import Mailbox, Overflow, Ref
from evalnest.kernel._process import ProcessRuntime
from evalnest.kernel._signal import Promise, Signal
from evalnest.kernel._supervisor import Supervisor, open_supervisor
from evalnest.kernel._threads import HomeThread, run_in_thread
from evalnest.kernel._workers import Call, Invoke, Runtime

__all__ = [
    "Actor",
    "ActorCrashed",
    "Call",
    "CallNotMade",
    "CallTimedOut",
    "Child",
    "Dispatcher",
    "HomeThread",
    "Invoke",
    "KernelError",
    "Log",
    "Mailbox",
    "MailboxClosed",
    "MailboxFull",
    "NotSendable",
    "Overflow",
    "Place",
    "ProcessRuntime",
    "Promise",
    "Reader",
    "Ref",
    "RestartsExhausted",
    "Runtime",
    "Signal",
    "Statistics",
    "Supervisor",
    "WorkerLost",
    "dispatch",
    "host_is_trio",
    "open_background",
    "open_background_sync",
    "open_dispatcher",
    "open_supervisor",
    "place_of",
    "run_in_thread",
    "run_on_asyncio",
]
