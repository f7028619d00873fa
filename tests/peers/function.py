"""An Azure Functions custom handler for an Event Hubs trigger with cardinality many. It prints JSON lines."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer


class Function(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        bodies, numbers = json.loads(call["Data"]["events"]), json.loads(call["Metadata"]["SequenceNumberArray"])
        for body, number in zip(bodies, numbers, strict=True):
            print(json.dumps({"function": self.path, "data": json.loads(body), "sequence": number}), flush=True)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"Outputs": {}, "Logs": [], "ReturnValue": null}')

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", int(os.environ["FUNCTIONS_CUSTOMHANDLER_PORT"])), Function).serve_forever()
