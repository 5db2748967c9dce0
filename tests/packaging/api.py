"""A Messages API on loopback, whose model runs its prompt as a shell command and then says "done"."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MARK = "Run: "


def command_asked(request: dict[str, Any]) -> str | None:
    """The command in the prompt, unless the model has already had its turn."""
    messages = request["messages"]
    if not request.get("tools") or any(message["role"] == "assistant" for message in messages):
        return None
    for message in messages:
        content = message["content"]
        texts = [content] if isinstance(content, str) else [block.get("text", "") for block in content]
        for text in texts:
            if text.startswith(MARK):
                return text.removeprefix(MARK).strip()
    return None


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.partition("?")[0] != "/v1/messages":
            self.send_error(404)
            return
        unique = uuid.uuid4().hex
        block: dict[str, Any]
        if command := command_asked(request):
            block = {"type": "tool_use", "id": f"toolu_{unique}", "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
        else:
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": "done"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{unique}", "type": "message", "role": "assistant", "content": []}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.event("message_start", message=message | {"model": request["model"], "usage": usage})
        self.event("content_block_start", index=0, content_block=block)
        self.event("content_block_delta", index=0, delta=delta)
        self.event("content_block_stop", index=0)
        self.event("message_delta", delta={"stop_reason": "tool_use" if command else "end_turn"}, usage=usage)
        self.event("message_stop")

    def event(self, kind: str, **fields: object) -> None:
        self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def serve() -> str:
    """Returns its address."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
