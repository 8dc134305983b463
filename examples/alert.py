"""Alerts on live traffic: one when the pass rate falls beyond chance, and one when it has recovered.

Run: python examples/alert.py
The traffic is simulated, and its metric is a code check, so no judge is involved.
"""

import asyncio

import evalnest
from evalnest import Alert, Item, metrics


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


async def page(alert: Alert) -> None:
    """Runs on the host's own asyncio loop, so it can use the host's clients."""
    print(alert.message)


async def main() -> None:
    alerts = evalnest.alert_sink(page, metric="tool_success", min_pass_rate=0.9, window=600)
    async with evalnest.open_service([metrics.tool_success()], sinks=[alerts]) as service:
        for number in range(700):
            service.submit(simulated_run(number))


if __name__ == "__main__":
    asyncio.run(main())
