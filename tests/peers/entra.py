"""Stands in for Microsoft Entra, and for the TLS that `penstock hub` lacks: entra.py JSON. It prints JSON lines.

A token is given for an assertion whose claims name the expected subject. Its signature is not checked.
"""

import asyncio
import base64
import hashlib
import hmac
import json
import os
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from websockets.asyncio.server import serve

options = json.loads(sys.argv[1])
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(*(f"{os.environ['PENSTOCK_TEST_TLS']}/server.{ending}" for ending in ("pem", "key")))


def say(**fields):
    sys.stdout.write(json.dumps(fields) + "\n")
    sys.stdout.flush()


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def token(audience):
    now = int(time.time())
    claims = {"aud": audience, "iss": "https://sts.windows.net/tenant/", "iat": now - 5, "nbf": now - 5}
    claims["exp"] = now + options["lifetime"] + 1
    signed = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "HS256", "typ": "JWT"}, claims))
    return f"{signed}.{encode(hmac.digest(options['key'].encode(), signed.encode(), hashlib.sha256))}"


class Tokens(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        claims = json.loads(base64.urlsafe_b64decode(form["client_assertion"].split(".")[1] + "=="))
        expected = ["/tenant/oauth2/v2.0/token", "client", options["subject"], ["api://AzureADTokenExchange"]]
        if [self.path, form["client_id"], claims["sub"], claims["aud"]] == expected:
            audience = form["scope"].removesuffix("/.default")
            say(audience=audience, pod="pod" in claims.get("kubernetes.io", {}))
            status = 200
            answer = {"access_token": token(audience), "token_type": "Bearer", "expires_in": options["lifetime"]}
        else:
            why = f"AADSTS700213: No matching federated identity record found. Trace ID: {time.time()}"
            status, answer = 401, {"error": "invalid_client", "error_description": why, "error_codes": [700213]}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


async def bridge(receive, send):
    reader, writer = await asyncio.open_connection(*options["hub"].split(":"))

    async def inward():
        while data := await receive():
            writer.write(data)

    async def outward():
        while data := await reader.read(65536):
            await send(data)

    tasks = [asyncio.create_task(way()) for way in (inward, outward)]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    writer.close()


async def over_tls(reader, writer):
    async def send(data):
        writer.write(data)

    await bridge(lambda: reader.read(65536), send)
    writer.close()


async def main():
    host = options["host"]
    tokens = ThreadingHTTPServer((host, 0), Tokens)
    tokens.socket = tls.wrap_socket(tokens.socket, server_side=True)
    threading.Thread(target=tokens.serve_forever, daemon=True).start()
    amqps = await asyncio.start_server(over_tls, host, 0, ssl=tls)
    wss = await serve(lambda socket: bridge(socket.recv, socket.send), host, 0, ssl=tls, subprotocols=["amqp"])
    ports = [server.sockets[0].getsockname()[1] for server in (amqps, wss)]
    say(
        authority=f"https://{host}:{tokens.server_port}", Amqp=f"{host}:{ports[0]}", AmqpWebSockets=f"{host}:{ports[1]}"
    )
    await asyncio.Future()


asyncio.run(main())
