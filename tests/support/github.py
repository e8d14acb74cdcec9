"""Stand-ins for GitHub: its API for comments, and a runner for the shell steps of `action.yml`."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlparse

import yaml

from support import REPOSITORY

TOKEN = "a-token-of-the-test"
_LONGEST_COMMENT = 65_536


class _Handler(BaseHTTPRequestHandler):
    def _answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def do_GET(self):
        url = urlparse(self.path)
        query = {name: int(value) for name, (value,) in parse_qs(url.query).items()}
        if url.path != "/repos/team/kernels/issues/7/comments":
            return self._answer(404, {})
        end = query["page"] * query["per_page"]
        return self._answer(200, self.server.comments[end - query["per_page"] : end])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._answer(403, {"message": "Resource not accessible by integration"})
        if len(body) > _LONGEST_COMMENT:
            return self._answer(422, {})
        if (self.command, self.path) == ("POST", "/repos/team/kernels/issues/7/comments"):
            self.server.comments.append({"id": len(self.server.comments), "body": body})
            return self._answer(201, {})
        edited = re.fullmatch(r"/repos/team/kernels/issues/comments/(\d+)", self.path)
        if self.command == "PATCH" and edited:
            self.server.comments[int(edited[1])]["body"] = body
            return self._answer(200, {})
        return self._answer(404, {})

    do_PATCH = do_POST

    def log_message(self, *arguments):
        pass


@contextmanager
def comments_api():
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.comments = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def pull_request(base, head, body=None):
    return {"pull_request": {"number": 7, "body": body, "base": {"sha": base}, "head": {"sha": head}}}


class Runner:
    def __init__(self, folder, api):
        self.folder, self.summary = folder, folder / "summary.md"
        self.variables = {
            "GITHUB_ACTION_PATH": str(REPOSITORY),
            "GITHUB_API_URL": f"http://127.0.0.1:{api.server_port}",
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_REPOSITORY": "team/kernels",
            "GITHUB_RUN_ID": "1",
            "GITHUB_SERVER_URL": "https://github.invalid",
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "RUNNER_TEMP": str(folder),
            "no_proxy": "127.0.0.1",
        }

    def receive(self, event):
        (self.folder / "event.json").write_text(json.dumps(event))
        self.summary.write_text("")

    def run_action(self, workspace, **given):
        """Whether the job passed, and its log. GitHub's own actions, for the cache and the artifact, are left out."""
        action = yaml.safe_load((REPOSITORY / "action.yml").read_text())
        inputs = {name: about.get("default", "") for name, about in action["inputs"].items()}
        inputs |= {"token": TOKEN, "python": sys.executable, "extras": "none"} | given

        def filled(text):
            return re.sub(r"\$\{\{ inputs\.([\w-]+) \}\}", lambda match: inputs[match[1]], text)

        has_passed, log = True, ""
        for step in action["runs"]["steps"]:
            if "run" not in step:
                continue
            conditions = {
                None: has_passed,
                "${{ !cancelled() }}": True,
                "inputs.extras != 'none'": has_passed and inputs["extras"] != "none",
            }
            if conditions[step.get("if")]:
                done = subprocess.run(
                    ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", filled(step["run"])],
                    cwd=workspace / filled(step["working-directory"]),
                    env=os.environ | self.variables | {name: filled(text) for name, text in step["env"].items()},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
                has_passed, log = has_passed and done.returncode == 0, log + done.stdout
        return has_passed, log
