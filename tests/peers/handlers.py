"""Handlers as the CloudEvents and Dapr SDKs teach them, which know nothing of Penstock. They print JSON lines."""

import json
import socket

import uvicorn
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from cloudevents.v1.http import from_http
from dapr.ext.fastapi import DaprApp
from fastapi import FastAPI, Request
from pydantic import BaseModel

app = FastAPI()
dapr = DaprApp(app)
retried = set()


def say(**fields):
    print(json.dumps(fields), flush=True)


@app.post("/cloudevents")
async def cloud_event(request: Request):
    body = await request.body()
    event, old = from_http_event(HTTPMessage(dict(request.headers), body)), from_http(request.headers, body)
    assert (event.get_data(), event.get_id()) == (old.data, old["id"])
    say(data=event.get_data(), trace=event.get_extension("traceparent"), header=request.headers.get("traceparent"))


class CloudEvent(BaseModel):
    id: str
    source: str
    specversion: str
    type: str
    datacontenttype: str
    topic: str
    pubsubname: str
    data: dict


def verdict(event):
    status = event.data.get("status", "SUCCESS")
    if status == "RETRY" and event.id in retried:
        status = "SUCCESS"
    retried.add(event.id)
    if status == "SUCCESS":
        say(data=event.data, type=event.type, topic=event.topic, pubsub=event.pubsubname)
    return status


@dapr.subscribe(pubsub="bus", topic="orders")
async def subscriber(event: CloudEvent):
    return {"status": verdict(event)}


@dapr.subscribe(pubsub="bus", topic="orders", route="/bulk")
async def bulk_subscriber(request: Request):
    entries = (await request.json())["entries"]
    return {"statuses": [{"entryId": it["entryId"], "status": verdict(CloudEvent(**it["event"]))} for it in entries]}


listener = socket.create_server(("127.0.0.1", 0))
say(port=listener.getsockname()[1])
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
