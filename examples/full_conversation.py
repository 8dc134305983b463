"""The same run twice: as text only, which leaves tool metrics not measured, and as the whole conversation."""

import asyncio

from travel_agent import travel_agent

from evalnest import Item, evaluate_sync, metrics

query = "Fly me to Oslo"
whole = Item.from_messages(
    [{"role": "user", "content": query}, *asyncio.run(travel_agent(query))], id="whole"
)
text_only = Item(id="text only", query=whole.query, response=whole.response)

checks = [metrics.tool_success(), metrics.tool_called("book_flight"), metrics.contains("booked")]
for result in evaluate_sync([text_only, whole], checks).items:
    print(f"{result.id}: {result.verdict}")
    for score in result.scores.values():
        print(f"  {score.name:13} {score.reason}")
