"""Just enough of the Hugging Face Hub, on loopback, to take an upload."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import yaml

DATASET_TYPE = r"(?:[\w-]+/)?[\w.-]+"
REPOSITORY_NAME = r"(?!.*(--|\.\.))\w([\w.-]{0,94}\w)?"


def card_errors(card):
    """The Hub's check of a model card's results."""
    results = [each for model in next(yaml.safe_load_all(card))["model-index"] for each in model["results"]]
    types = [str(result["dataset"]["type"]) for result in results]
    return [f"dataset.type {each!r} fails" for each in types if not re.fullmatch(DATASET_TYPE, each, re.ASCII)]


@contextmanager
def hub(folder):
    """Yields its address and the repositories made, each with its visibility. Uploaded files land in `folder`."""
    repos = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer([] if "/tree/" in self.path else {"id": "lab/model", "siblings": []})

        def do_POST(self):
            lines = [json.loads(line) for line in self.rfile.read(int(self.headers["Content-Length"])).splitlines()]
            if self.path.endswith("/validate-yaml"):
                errors = card_errors(lines[0]["content"])
                self.answer({"errors": [{"message": each} for each in errors]}, 400 if errors else 200)
            elif self.path.endswith("/repos/create"):
                self.create(**lines[0])
            elif "/preupload/" in self.path:
                regular = {"uploadMode": "regular", "shouldIgnore": False}
                self.answer({"files": [{"path": file["path"]} | regular for file in lines[0]["files"]]})
            elif "/commit/" in self.path:
                for file in (line["value"] for line in lines if line["key"] == "file"):
                    (folder / file["path"]).parent.mkdir(parents=True, exist_ok=True)
                    (folder / file["path"]).write_bytes(base64.b64decode(file["content"]))
                self.answer({"commitUrl": f"{address}/{list(repos)[-1]}/commit/{'a' * 40}", "commitOid": "a" * 40})
            else:
                self.answer({})

        def create(self, name, organization, private=None, visibility=None, **_):
            if not re.fullmatch(REPOSITORY_NAME, name, re.ASCII):
                return self.answer({"error": f"{name!r} is not a repository's name"}, 400)
            repo = f"{organization or 'me'}/{name}"
            repos.setdefault(repo, visibility or ("private" if private else "public"))
            self.answer({"url": f"{address}/{repo}"})

        def log_message(self, *_):
            pass

        def answer(self, content, status=200):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield address, repos
        finally:
            server.shutdown()
