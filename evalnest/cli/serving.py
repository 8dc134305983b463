"""The command `serve`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from evalnest.cli import options
from evalnest.cli.listener import listen
from evalnest.cli.screen import reserve_output, warn

_FROM_SUITE = (
    *("redact", "sinks", "title", "subject", "parameters"),
    *("retention", "drain", "max_item_size", "max_queue_bytes"),
)


@click.command()
@click.argument("suite", type=options.path, metavar="SUITE.py")
@click.option("--out", type=options.path, required=True, metavar="DIR", help="The folder for the journal.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=4318,
    metavar="N",
    help="By default 4318, where OpenTelemetry's exporters send. 0 takes any free port.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="By default this machine only. Any other address needs a token.",
)
@click.option(
    "--token",
    envvar="EVALNEST_TOKEN",
    metavar="TEXT",
    help="What senders must give as `Authorization: Bearer`. By default EVALNEST_TOKEN.",
)
@click.option(
    "--view-token",
    envvar="EVALNEST_VIEW_TOKEN",
    metavar="TEXT",
    help="Opens the viewer's pages. By default EVALNEST_VIEW_TOKEN, or else a new one.",
)
@click.option(
    "--settle",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="How long a whole trace waits for spans of other processes. By default 6.",
)
@click.option(
    "--quiet",
    type=options.positive,
    metavar="SECONDS",
    help="How long an incomplete trace waits for its next span. By default 60, or --settle if longer.",
)
@click.option(
    "--max-traces",
    type=options.COUNT,
    default=50_000,
    metavar="N",
    help="How many traces may be open at once. By default 50,000.",
)
@options.split_option
def serve(
    suite: Path,
    out: Path,
    port: int,
    host: str,
    token: str | None,
    view_token: str | None,
    split: str | None,
    **assembly: Any,
) -> int:
    """Score the traces and transcripts that agents send over HTTP.

    SUITE.py defines `sources`. Point any OTLP/HTTP exporter at the address that is printed. Ctrl-C or
    SIGTERM scores what is still open, and exits with 0.

    \b
      evalnest serve suite.py --out runs/live
    """
    from evalnest.api import Service
    from evalnest.cli.suite import open_suite
    from evalnest.model import UsageError
    from evalnest.model.errors import missing_extra

    try:
        import uvicorn

        from evalnest.web.access import LOOPBACK, new_token
        from evalnest.web.ingest.app import IngestApp, is_loopback
        from evalnest.web.ingest.site import with_viewer
    except ModuleNotFoundError as error:
        raise missing_extra("serve", "web") from error

    if token is None and not is_loopback(host):
        raise UsageError(f"--host {host} lets other machines send; set EVALNEST_TOKEN to a long secret")
    if token is not None and token == view_token:
        raise UsageError("the token that sends traces must not read them; give the viewer another")
    screen = reserve_output()
    with open_suite(suite) as defined:
        if "sources" not in defined:
            raise UsageError("it defines no `sources`; a service has no cases to take its checks from")
        settings = {name: defined[name] for name in _FROM_SUITE if name in defined}
        settings["split"] = split or defined.get("split")  # by default as for a file
        service = Service(defined["sources"], journal=out, **settings)
    ingest, reading = IngestApp(service, token=token, **assembly), view_token or new_token()
    app = with_viewer(ingest, out, reading, hosts=(*LOOPBACK, host) if is_loopback(host) else None)
    config = uvicorn.Config(
        app, lifespan="off", access_log=False, log_level="error", ws="none", timeout_graceful_shutdown=10
    )
    with listen(host, port) as listener, service, ingest:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        # After it has shut down, uvicorn raises the signal again. SIGTERM must not end the process then.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            secret = "" if view_token else f"?token={reading}"
            screen.write(f"Send to {address}/v1/traces\nView at {address}/{secret}\n")
            uvicorn.Server(config).run([listener])
        warn("scoring what is still open")
    screen.write(f"Items settled: {service.statistics().settled:,}. See `evalnest report {out}`.\n")
    return 0
