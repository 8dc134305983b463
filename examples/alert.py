"""An alert actor: it follows a service's events, and speaks up when a rolling pass rate drops or recovers.

Run: python examples/alert.py
The traffic is simulated, and its metric is a code check, so no judge is involved.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

import evalnest
from evalnest import Event, Item, SourceSettled, Verdict, metrics
from evalnest.kernel import Actor, Mailbox, Supervisor, open_supervisor


class PassRateAlert:
    """Watches the last `window` scores under `key`. They are kept here, so they survive a restart."""

    def __init__(
        self,
        key: str,
        notify: Callable[[str], Awaitable[None]],
        *,
        window: int = 50,
        alert_below: float = 0.8,
        recover_at: float = 0.9,
    ) -> None:
        self._key, self._notify = key, notify
        self._alert_below, self._recover_at = alert_below, recover_at
        self._window = window
        self._recent: deque[tuple[Verdict, float]] = deque(maxlen=window)
        self._state = "ok"

    async def __call__(self, mailbox: Mailbox[Event]) -> None:
        async for event in mailbox:
            score = event.scores.get(self._key) if isinstance(event, SourceSettled) else None
            if score is None or score.state == "not_applicable":
                continue
            self._recent.append((score.verdict, event.weight))  # the weight undoes any sampling
            if len(self._recent) < self._window:
                continue
            state, detail = self._assess()
            if state != self._state:
                await self._notify(f"{self._key} is {state}: {detail}")
                self._state = state  # only now, so that a notice that failed is sent again

    def _assess(self) -> tuple[str, str]:
        passed, failed, unknown = (
            sum(weight for verdict, weight in self._recent if verdict == wanted)
            for wanted in ("pass", "fail", "inconclusive")
        )
        if unknown > passed + failed:  # an outage of the judge is neither good news nor the agent's fault
            return "unknown", f"most of the last {self._window} items got no verdict"
        rate = passed / (passed + failed)
        # Two limits, so that a rate near one of them does not raise an alert with every item.
        healthy = rate >= (self._recover_at if self._state == "failing" else self._alert_below)
        return "ok" if healthy else "failing", f"{rate:.0%} of the last {self._window} items passed"


def simulated_run(number: int) -> Item:
    """The booking tool is down for runs 100 to 159."""
    result = "Error: the booking system is down" if 100 <= number < 160 else "confirmed"
    call = {"id": "1", "type": "function", "function": {"name": "book", "arguments": "{}"}}
    return Item.from_messages(
        [
            {"role": "user", "content": "Book my flight."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": result},
            {"role": "assistant", "content": "Done."},
        ]
    )


async def page(message: str) -> None:
    """Runs on the host's own asyncio loop, so it can use the host's clients."""
    print(message)


async def main() -> None:
    alert = Actor("alert", PassRateAlert("local:tool_success", page))
    # The service is inside the supervisor's block, so the actor is still there for its last events.
    async with (
        open_supervisor(Supervisor("alerts", [alert])),
        evalnest.open_service([metrics.tool_success()], sinks=[alert.ref]) as service,
    ):
        for number in range(300):
            service.submit(simulated_run(number))


if __name__ == "__main__":
    asyncio.run(main())
