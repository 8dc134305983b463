"""The environment: a shop with a real SQLite database, made anew for each conversation."""

import sqlite3
from contextlib import closing, contextmanager


class Shop:
    def __init__(self, database):
        self.database = database
        self.tools = [self.look_up_order, self.refund_order]

    def look_up_order(self, order: str) -> dict:
        """Find an order by its number."""
        row = self.database.execute("SELECT * FROM orders WHERE id = ?", (order,)).fetchone()
        return dict(row) if row else {"id": order, "status": "unknown"}

    def refund_order(self, order: str, amount: int) -> str:
        """Pay an amount back to the customer."""
        with self.database:
            self.database.execute(
                "UPDATE orders SET status = 'refunded', refunded = refunded + ? WHERE id = ?", (amount, order)
            )
        return f"refunded {amount}"

    def state(self):
        rows = self.database.execute("SELECT id, status, refunded FROM orders")
        return {id: {"status": status, "refunded": refunded} for id, status, refunded in rows}


@contextmanager
def open_shop(case):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        database.execute("CREATE TABLE orders (id PRIMARY KEY, price, shipping, status, refunded DEFAULT 0)")
        for id, order in case.metadata["orders"].items():
            database.execute(
                "INSERT INTO orders VALUES (:id, :price, :shipping, :status, 0)", {"id": id, **order}
            )
        yield Shop(database)
