"""An API on loopback that answers at once, so that a race times its caller. It prints its port."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ORDERS = [
    {"id": n, "reference": f"A-{n:04}", "status": "paid", "total": n * 0.37, "placed": "2026-01-01"}
    for n in range(1, 1001)
]
_BODIES = {rows: json.dumps({"orders": _ORDERS[:rows]}).encode() for rows in (1, 1000)}


class Handler(BaseHTTPRequestHandler):
    """Gives as many orders as the end of the path says, and keeps the connection open."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        """Answer in one write."""
        body = _BODIES[int(self.path.rpartition("/")[2])]
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self.wfile.write(head % len(body) + body)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
