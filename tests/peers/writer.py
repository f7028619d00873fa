"""Writes the records on standard input with Python's libraries: writer.py KIND blob|hub CONTAINER|HUB."""

import csv
import gzip
import io
import json
import os
import sys

import fastavro
from azure.eventhub import EventData, EventHubProducerClient
from azure.storage.blob import BlobClient

kind, target, place = sys.argv[1:]
records = json.load(sys.stdin)


def record_of(name, fields):
    return {"type": "record", "name": name, "fields": [{"name": name, "type": type} for name, type in fields.items()]}


def avro(schema, rows, codec):
    file = io.BytesIO()
    fastavro.writer(file, schema, rows, codec=codec, sync_interval=500)
    return file.getvalue()


def orders(codec):
    line = record_of("Line", {"price": "double", "tags": {"type": "map", "values": "boolean"}})
    fields = {"n": "long", "note": ["null", "string"], "lines": {"type": "array", "items": line}}
    return avro(record_of("Order", fields), records, codec)


def capture():
    properties = {"type": "map", "values": ["long", "double", "string", "bytes", "null"]}
    fields = {
        "SequenceNumber": "long",
        "Offset": "string",
        "EnqueuedTimeUtc": "string",
        "SystemProperties": properties,
        "Properties": properties,
        "Body": ["null", "bytes"],
    }
    events = [
        {
            "SequenceNumber": 70 + n,
            "Offset": str(4096 * n),
            "EnqueuedTimeUtc": f"11/16/2016 4:44:1{n} PM",
            "SystemProperties": {"x-opt-partition-key": "alice"},
            "Properties": {"count": n, "raw": b"\xff"},
            "Body": None if record is None else json.dumps(record).encode(),
        }
        for n, record in enumerate(records)
    ]
    return avro(record_of("Microsoft.ServiceBus.Messaging.EventData", fields), events, "null")


def table(dialect, encoding):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(records[0]), dialect=dialect)
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue().encode(encoding)


content = {
    "logs.gz": lambda: gzip.compress(json.dumps({"records": records}, indent=2).encode()),
    "lines.gz": lambda: gzip.compress("".join(json.dumps(record) + "\n" for record in records).encode()),
    "endless.gz": lambda: gzip.compress(b"1" * (10 << 20)) * 100,
    "excel.csv": lambda: table("excel", "utf-8-sig"),
    "tabs.csv": lambda: table("excel-tab", "utf-16"),
    "null.avro": lambda: orders("null"),
    "deflate.avro": lambda: orders("deflate"),
    "snappy.avro": lambda: orders("snappy"),
    "capture.avro": capture,
}[kind]()

if target == "blob":
    BlobClient.from_connection_string(os.environ["TARGET"], place, f"in/{len(records)}-{kind}").upload_blob(content)
else:
    with EventHubProducerClient.from_connection_string(os.environ["TARGET"], eventhub_name=place) as producer:
        event = EventData(content)
        event.properties = {"from": "python"}
        producer.send_event(event, partition_id="0")
