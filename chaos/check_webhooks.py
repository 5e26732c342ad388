"""The guarantees of Webhooks, as rules on a record."""

from collections import Counter

from .check import Breaches, label, name, objects
from .record import Json, Record


def runs(record: Record) -> list[Json]:
    return [last for last, _ in objects(record, "Execution") if label(last) == "hooked"]


def events(run: Json) -> list[str]:
    """The ids of the deliveries whose events it holds."""
    return [event["data"] for event in run["spec"].get("events", [])]


def no_acknowledged_delivery_is_lost(record: Record) -> Breaches:
    by_name = {name(run): run for run in runs(record)}
    for delivery in record.deliveries:
        run = by_name.get(delivery.execution)
        if not run or run["spec"]["params"]["order"] != delivery.order:
            yield f"{delivery.id} was acknowledged, but {delivery.execution} is not its run"
        elif delivery.sends and delivery.id not in events(run):
            yield f"{delivery.id} was acknowledged, but {delivery.execution} does not have its event"


def a_repeated_delivery_starts_and_sends_nothing(record: Record) -> Breaches:
    orders = Counter(run["spec"]["params"]["order"] for run in runs(record))
    yield from (f"order {order} had {count} runs" for order, count in orders.items() if count > 1)
    sent = Counter(event for run in runs(record) for event in events(run))
    yield from (f"{delivery} gave {count} events" for delivery, count in sent.items() if count > 1)


RULES = [no_acknowledged_delivery_is_lost, a_repeated_delivery_starts_and_sends_nothing]
