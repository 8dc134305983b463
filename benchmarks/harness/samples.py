"""Sample runs of a travel agent, as Chat Completions messages. Every tenth one fails to book."""

import json


def fails(number):
    return number % 10 == 9


def passing(count):
    """How many of the first `count` conversations pass."""
    return count - count // 10


def conversation(number, searches=1):
    """Eight messages, and two more for each further search. Texts and ids differ with `number`."""
    flights = [{"flight": f"SK{number % 900 + 100}", "price": 129}, {"flight": "DY1305", "price": 164}]
    booking = "Error: sold out" if fails(number) else json.dumps({"status": "confirmed", "code": number})
    answer = "That flight is sold out" if fails(number) else f"Your flight is booked, with code {number}"
    search = ("search_flights", {"to": "OSL", "day": number % 28 + 1}, json.dumps(flights))
    return [
        {"role": "system", "content": "You are a travel agent. Be brief."},
        {"role": "user", "content": f"I am customer {number}. Book me the cheapest morning flight to Oslo."},
        *[message for step in range(searches) for message in _call(f"call_{number}_{step}", *search)],
        {"role": "assistant", "content": "I found two flights, and will take the cheaper one."},
        *_call(f"call_{number}", "book_flight", {"flight": flights[0]["flight"]}, booking),
        {"role": "assistant", "content": f"{answer}. Is there anything else that I can do?"},
    ]


def exchange(number):
    """A query and a response, for a judge."""
    answer = "Your flight leaves at nine and lands at noon. One checked bag is included in the fare. " * 3
    return f"When does flight {number} to Oslo leave, and may I bring a bag?", answer


def write_json_lines(path, count):
    with open(path, "w", encoding="utf-8") as file:
        for number in range(count):
            print(json.dumps({"id": f"run-{number}", "messages": conversation(number)}), file=file)


def _call(id, name, arguments, result):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]
