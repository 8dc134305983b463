"""The listening socket of `view` and `serve`."""

import socket


def listen(host: str, port: int) -> socket.socket:
    """Raises `OSError`, naming the option to change."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise OSError(
            f"cannot listen on port {port} of {host}: {error.strerror}; give another --port"
        ) from None
    # Without it, a reply's body waits 40 ms for its headers to be acknowledged. Connections inherit it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
