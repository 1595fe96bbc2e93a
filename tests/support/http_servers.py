"""Mock HTTP servers on loopback: a generic JSON server, and a Schema Registry."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote
from uuid import UUID


class Site:
    """`handle_request(path, headers)` returns a status and a JSON body."""

    def __init__(self, handle_request):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, body = handle_request(unquote(self.path), self.headers)
                content = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class MockSchemaRegistry(Site):
    """Serves the read endpoints. While `outage` is an HTTP status, every response has it."""

    def __init__(self, user_info=None):
        super().__init__(self._handle_request)
        self.outage = None
        self._responses = {}
        self._context_subjects = {}
        self._authorization = user_info and "Basic " + base64.b64encode(user_info.encode()).decode()

    def register(
        self, schema, schema_type="AVRO", references=(), subject=None, context_subject=None
    ):
        """Return the wire header. Protobuf takes a FileDescriptorProto; a GUID is UUID(int=id).

        A schema with a `context_subject` is in another context: only that subject finds its ID.
        """
        id = len(self._responses) + 1
        if schema_type == "PROTOBUF":
            text = base64.b64encode(schema.SerializeToString()).decode()
        else:
            text = json.dumps(schema)
        response = {
            "id": id,
            "schema": text,
            "subject": subject,
            "version": 1,
            "references": [{"name": name, "subject": name, "version": 1} for name in references],
        } | ({} if schema_type == "AVRO" else {"schemaType": schema_type})
        for path in (f"schemas/ids/{id}", f"schemas/guids/{UUID(int=id)}"):
            self._responses[f"/{path}"] = response
        if context_subject:
            self._context_subjects[f"/schemas/ids/{id}"] = context_subject
        if subject:
            self._responses[f"/subjects/{subject}/versions/1"] = response
        return b"\0" + id.to_bytes(4)

    def _handle_request(self, path, headers):
        path, _, query = path.partition("?")
        if self.outage:
            return self.outage, {"error_code": self.outage, "message": "away"}
        if self._authorization and headers["Authorization"] != self._authorization:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        context_subject = self._context_subjects.get(path)
        is_in_context = not context_subject or f"subject={context_subject}" in query
        if (response := self._responses.get(path)) is None or not is_in_context:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        if response.get("schemaType") == "PROTOBUF" and "format=serialized" not in query:
            return 200, response | {"schema": 'syntax = "proto3"; // the text form'}
        return 200, response
