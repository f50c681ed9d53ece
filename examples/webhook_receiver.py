"""Prints Tiltyard's notifications, once each, if their signature is good. It needs only the standard library.

TILTYARD_WEBHOOK_SECRET=whsec_... python examples/webhook_receiver.py 8480
"""

import base64
import hmac
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

KEY = base64.b64decode(os.environ["TILTYARD_WEBHOOK_SECRET"].removeprefix("whsec_"))
seen: set[str] = set()


def is_genuine(message_id: str, timestamp: str, signatures: str, body: bytes) -> bool:
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > 300:
        return False  # Somebody may have recorded it.
    digest = hmac.digest(KEY, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    expected = b"v1," + base64.b64encode(digest)
    return any(hmac.compare_digest(expected, signature) for signature in signatures.encode().split())


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message_id = self.headers.get("webhook-id", "")
        timestamp = self.headers.get("webhook-timestamp", "")
        genuine = is_genuine(message_id, timestamp, self.headers.get("webhook-signature", ""), body)
        if genuine and message_id not in seen:
            seen.add(message_id)
            print(json.loads(body)["text"], flush=True)
        self.send_response(204 if genuine else 401)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
