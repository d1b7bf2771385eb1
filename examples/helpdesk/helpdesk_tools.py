"""The one tool of the agent `orders`."""

ORDERS = {7: "Order 7 left the warehouse on Monday."}


def find_order(number: int) -> str:
    """Say what has become of an order."""
    return ORDERS.get(number, f"There is no order {number}.")
