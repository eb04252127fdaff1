"""What happened to an image, from receipt to delivery."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from pacsai.dashboard.formats import STATES, WAYS_IN, counted
from pacsai.storage.schema import UNFINISHED, Delivery, DeliveryState, Image, State


@dataclass(frozen=True)
class Step:
    text: str
    #: None while it has not happened.
    at: datetime | None = None
    fault: str | None = None


def timeline(image: Image, deliveries: Sequence[Delivery]) -> list[Step]:
    steps = [Step(f"Received by {WAYS_IN[image.via]} from {image.caller}", image.received_at)]
    if image.run > 1:
        steps.append(Step("Queued again", image.queued_at))
    if image.started_at and image.state is not State.QUEUED:
        attempt = f", attempt {image.attempts}" if image.attempts > 1 else ""
        steps.append(Step(f"Taken by a worker{attempt}", image.started_at))
    if image.state in UNFINISHED:
        steps.append(Step(STATES[image.state]))
    else:
        steps.append(Step(STATES[image.state], image.finished_at or image.received_at))
    by_destination = defaultdict(list)
    for delivery in deliveries:
        if delivery.run == image.run or delivery.state is not DeliveryState.DELIVERED:
            by_destination[delivery.destination].append(delivery)
    for destination, owed in by_destination.items():
        steps += _delivery_steps(destination, owed)
    if image.purged_at:
        steps.append(Step("Files removed by retention", image.purged_at))
    return steps


def _delivery_steps(destination: str, owed: list[Delivery]) -> Iterator[Step]:
    sent = [each for each in owed if each.state in (DeliveryState.DELIVERED, DeliveryState.COMMITTING)]
    if sent:
        last = max(each.delivered_at or each.created_at for each in sent)
        yield Step(f"{counted(len(sent), 'result')} delivered to {destination}", last)
    if committed := [each.committed_at for each in owed if each.committed_at]:
        yield Step(f"{destination} committed to keeping {len(committed)}", max(committed))
    for state, text in (
        (DeliveryState.COMMITTING, "awaiting commitment by"),
        (DeliveryState.PENDING, "waiting for"),
        (DeliveryState.FAILED, "not delivered to"),
    ):
        if alike := [each for each in owed if each.state is state]:
            fault = " ".join(dict.fromkeys(each.error for each in alike if each.error))
            yield Step(f"{counted(len(alike), 'result')} {text} {destination}", fault=fault or None)
