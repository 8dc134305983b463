"""A worker process of `ProcessRuntime`. It uses its own socket, so printing cannot corrupt the protocol.

A request holds the function's number, the pickled function on its first use, and the argument. The worker
sends an empty frame as the function starts, and then the outcome.
"""

import pickle
import socket
from functools import partial
from typing import Any

from evalnest.kernel._process import HEADER
from evalnest.kernel.pickling import dump_outcome, loads


def serve(descriptor: int) -> None:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    requests = channel.makefile("rb")
    pickled: dict[int, bytes] = {}
    functions: dict[int, Any] = {}

    def send(frame: bytes) -> None:
        channel.sendall(HEADER.pack(len(frame)) + frame)

    def call(number: int, argument: bytes) -> Any:
        if number not in functions:
            functions[number] = loads(pickled[number], "the function")
        value = loads(argument, "the item")
        send(b"")
        return functions[number](value)

    while requests.peek(1):
        number, function, argument = pickle.load(requests)
        pickled.setdefault(number, function)
        send(dump_outcome(partial(call, number, argument)))
