"""The benchmark's job on Microsoft's Python client: read, post in batches of 100, checkpoint every five seconds."""

import json
import os
import sys
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

from azure.eventhub import EventHubConsumerClient
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore

handler = urlsplit(os.environ["HANDLER"])
connections, checkpointed = {}, {}


def on_batch(context, events):
    if not events:
        return
    partition = context.partition_id
    batch = [
        {
            "specversion": "1.0",
            "id": f"{partition}-{event.sequence_number}",
            "source": "orders",
            "type": "order",
            "enqueuedtime": event.enqueued_time.isoformat(),
            "data": event.body_as_json(),
        }
        for event in events
    ]
    # Each partition has a thread of its own.
    if partition not in connections:
        connections[partition] = HTTPConnection(handler.netloc)
    connection = connections[partition]
    connection.request("POST", "/", json.dumps(batch).encode(), {"content-type": "application/cloudevents-batch+json"})
    with connection.getresponse() as answer:
        answer.read()
        if answer.status >= 300:
            raise RuntimeError(answer.reason)
    if time.time() - checkpointed.get(partition, 0) >= 5:
        checkpointed[partition] = time.time()
        context.update_checkpoint(events[-1])


store = BlobCheckpointStore.from_connection_string(os.environ["STORAGE"], os.environ["CONTAINER"])
consumer = EventHubConsumerClient.from_connection_string(
    os.environ["HUB"], "$Default", eventhub_name="orders", checkpoint_store=store, load_balancing_strategy="greedy"
)
consumer.receive_batch(
    on_batch,
    max_batch_size=100,
    prefetch=int(os.environ["PREFETCH"]),
    starting_position="-1",
    on_error=lambda _context, error: print(error, file=sys.stderr),
)
