"""The smallest handler: it prints each event, and refuses one that has "poison": true."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        bodies = [event.get("data", event.get("data_base64")) for event in events]
        poisoned = any(isinstance(body, dict) and body.get("poison") for body in bodies)
        if not poisoned:
            for event, body in zip(events, bodies, strict=True):
                print(f"partition {event['partitionid']}, event {event['sequencenumber']}: {body}", flush=True)
        self.send_response(400 if poisoned else 204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Keep the access log out of the output."""


ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Handler).serve_forever()
