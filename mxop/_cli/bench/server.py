"""Python's threading HTTP server on the loopback interface: a JPEG in, and its top classes out."""

from __future__ import annotations

import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Callable

import mxnet as mx

from mxop._cli.bench.families.pictures import MEAN, STD, records
from mxop._cli.bench.families.serving import IMAGE, imported
from mxop._opinfo._case import Case


def picture_server(height: int, width: int) -> Callable[..., Any]:
    """Starts one, and returns ask(requests, clients)."""
    net, _ = imported(Case("squeezenet1.1", (1, *IMAGE)))
    lock = threading.Lock()  # a block must not be called from two threads at once

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            picture = mx.image.imdecode(self.rfile.read(int(self.headers["Content-Length"])))
            picture, _ = mx.image.center_crop(mx.image.resize_short(picture, 256, 1), IMAGE[1:])
            x = mx.nd.image.normalize(mx.nd.image.to_tensor(picture), MEAN, STD).expand_dims(0)
            with lock:
                classes = net(x).softmax().topk(k=5).asnumpy()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(classes.tolist()).encode())

        def log_message(self, *_: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    _, jpeg = mx.recordio.unpack(records(1, height, width)._record.read_idx(0))

    def request(_: int) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port, timeout=60)
        connection.request("POST", "/", jpeg)
        with connection.getresponse() as response:
            return json.load(response)

    def ask(requests: int, clients: int) -> Any:
        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(request, range(requests)))

    return ask
