"""The command `view`."""

import threading
from contextlib import suppress
from pathlib import Path

import click

from evalnest.cli.listener import listen
from evalnest.cli.screen import Screen, warn

HOST = "127.0.0.1"


@click.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path), default=".", metavar="[DIR]")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, a free one.")
@click.option("--no-open", is_flag=True, help="Only print the address, and open no browser.")
def view(folder: Path, port: int, no_open: bool) -> int:
    """Explore, compare and label runs in a browser.

    It serves every run and service journal under DIR, by default the current folder, to this machine only.
    The first line that it prints is the address, which holds a secret token. Ctrl-C stops it.
    """
    import webbrowser

    from evalnest.model.errors import missing_extra

    try:
        import uvicorn

        from evalnest.web.access import new_token
        from evalnest.web.viewer import viewer_app
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("starlette", "uvicorn"):
            raise
        raise missing_extra("the viewer", "web") from error

    app = viewer_app(folder, token := new_token())
    listener = listen(HOST, port)
    home = f"http://{HOST}:{listener.getsockname()[1]}/"
    # No access log, which would hold the token.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=1
    )
    with listener, suppress(KeyboardInterrupt):
        Screen().write(f"{home}?token={token}\n")
        warn(f"serving the runs under {folder}; Ctrl-C stops it")
        if not no_open:  # a browser may keep its caller waiting
            address = f"{home}?token={app.single_use_token()}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        uvicorn.Server(config).run([listener])
    return 0
