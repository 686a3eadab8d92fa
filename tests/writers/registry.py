"""A loopback server that speaks the part of Schema Registry's REST API that producers and workers use."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class RegistryServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.requests = [], []
        self.trouble = None
        """A status and a body with which to answer everything."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, schema, subject="other", **fields):
        version = 1 + sum(each["subject"] == subject for each in self.schemas)
        text = schema if isinstance(schema, str) else json.dumps(schema)
        entry = {"schema": text, "subject": subject, "version": version, "id": len(self.schemas) + 1}
        self.schemas.append(fields | entry)
        return entry["id"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append((path, self.headers["Authorization"]))
        if self.server.trouble:
            return self._answer(*self.server.trouble)
        for each in self.server.schemas:
            if path == f"/subjects/{each['subject']}/versions/{each['version']}":
                return self._answer(200, json.dumps(each))
            if path == f"/schemas/ids/{each['id']}":
                found = {name: each[name] for name in ("schema", "schemaType", "references") if name in each}
                return self._answer(200, json.dumps(found))
        code = 40403 if path.startswith("/schemas/ids/") else 40401
        return self._answer(404, json.dumps({"error_code": code, "message": "Not found"}))

    def do_POST(self):
        subject = re.match(r"/subjects/([^/]+)/versions", self.path)[1]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, json.dumps({"id": self.server.add(subject=subject, **body)}))

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
