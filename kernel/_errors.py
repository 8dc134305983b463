"""The kernel's exceptions."""


class KernelError(Exception):
    """Base class of the kernel's exceptions."""


class MailboxFull(KernelError):
    """The mailbox had no room for the message."""


class MailboxClosed(KernelError):
    """The actor has stopped, so it takes no more messages and gives no more replies."""


class ActorCrashed(KernelError):
    """The actor crashed while it handled the message of an `ask`. The crash is the `__cause__`."""


class RestartsExhausted(KernelError):
    """A supervisor used up its restart budget. The last crash is the `__cause__`."""


class CallTimedOut(KernelError, TimeoutError):
    """A dispatched call gave no answer in time."""


class NotSendable(KernelError):
    """A function, an argument or a result cannot be pickled or unpickled."""


class CallNotMade(CallTimedOut):
    """The call had no fair chance: too many earlier ones are stuck, or other code blocked its loop."""


class WorkerLost(KernelError):
    """The process that ran a call died before it answered."""
