"""An HTTP proxy before one server on loopback, which can refuse the rest of an upload."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit


@contextmanager
def forwarding(port, refuse_after=float("inf")):
    wire, counting = SimpleNamespace(methods=set(), received=0, forwarded=0), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with counting:
                wire.methods.add(self.command)
                wire.received += len(body)
                refused = body and wire.received > refuse_after
                wire.forwarded += 0 if refused else len(body)
            if refused:
                self.send_error(403)
                return
            path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
            with closing(HTTPConnection("127.0.0.1", port)) as server:
                server.request(self.command, path, body, dict(self.headers))
                answer = server.getresponse()
                content = answer.read()
            self.send_response_only(answer.status)
            headers = {name.title(): value for name, value in answer.getheaders()}
            headers.pop("Transfer-Encoding", None)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, str(value).replace(f":{port}/", f":{wire.port}/"))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        wire.port = server.server_port
        threading.Thread(target=server.serve_forever).start()
        try:
            yield wire
        finally:
            server.shutdown()
