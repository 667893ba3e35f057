"""A package index on loopback, with wheels made on the spot and faults to order."""

import base64
import hashlib
import io
import json
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wheel(name, version, files, metadata=()):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": "\n".join(
            ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata, ""]
        ),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = (
        "".join(f"{path},,{len(text.encode())}\n" for path, text in files.items())
        + f"{info}/RECORD,,\n"
    )
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        for path, text in files.items():
            file.writestr(zipfile.ZipInfo(path), text)
    return archive.getvalue()


class ToyIndex(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256  # uv asks for many pages at once.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.files, self.wheels, self.requests = {}, {}, []
        self.fault = self.login = self.tls = None
        self.html = False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, version, code="", day="2024-01-01", **options):
        files = {f"{name}/__init__.py": code} | options.get("files", {})
        metadata = [f"Requires-Dist: {item}" for item in options.get("requires", ())]
        data = wheel(name, version, files, [*metadata, *options.get("metadata", ())])
        filename = f"{name}-{version}-{options.get('tag', 'py3-none-any')}.whl"
        self.wheels[filename] = data
        self.files.setdefault(name.replace("_", "-"), []).append(
            {
                "filename": filename,
                "url": f"/files/{filename}",
                "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
                "size": len(data),
                "upload-time": f"{day}T12:00:00Z",
                "yanked": options.get("yanked", False),
            }
        )

    def handle_error(self, *_):
        """Clients are killed in mid-request on purpose."""


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        """Act as a proxy that answers for every host itself, and forwards nothing."""
        self.send_response(200)
        self.end_headers()
        secure = self.server.tls(self.path.partition(":")[0])
        self.request = secure.wrap_socket(self.request, server_side=True)
        self.setup()
        self.handle_one_request()

    def do_GET(self):
        index = self.server
        index.requests.append(self.path)
        *_, kind, name = self.path.replace("%2B", "+").rstrip("/").split("/")
        if index.fault == "slow" or (index.fault == "slow wheels" and kind == "files"):
            time.sleep(3)
        if index.fault in ("failing", "fails once"):
            index.fault = index.fault.replace("fails once", "")
            self.send_error(503)
        elif index.fault == 403:
            self.send_error(403)
        elif index.login and self.headers["Authorization"] != basic(index.login):
            self.send_error(401)
        elif kind == "files" and name in index.wheels:
            self.answer(index.wheels[name], "application/octet-stream")
        elif name not in index.files:
            self.send_error(404)
        elif index.html:
            date = ' data-upload-time="{upload-time}"' if index.html == "dated" else ""
            link = f'<a href="{{url}}"{date}>{{filename}}</a>'
            links = map(link.format_map, index.files[name])
            self.answer("\n".join(links).encode(), "text/html")
        else:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": index.files[name]}
            self.answer(json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json")

    do_HEAD = do_GET

    def answer(self, body, kind):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()
