"""The dashboard's HTTP handling: Host and Origin checks, and the static files."""

import hashlib
import re
from base64 import b64encode
from http import HTTPStatus

from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from irrlicht_daemon.dashboard import addresses
from irrlicht_ui import INDEX

SOCKET_PATH = "/rpc"

_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_CSP_TEMPLATE = (
    "default-src 'none'; script-src 'self' '{import_map}'; style-src 'self'; img-src data:; "
    "connect-src ws://{host}{path}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


class HttpHandler:
    def __init__(self) -> None:
        """Index the static files, so that no request path ever reaches the file system."""
        directory = INDEX.parent
        assets = (file for pattern in ("*.js", "*.css") for file in directory.rglob(pattern))
        self._files = {f"/{file.relative_to(directory)}": file for file in assets}
        self._files["/"] = directory / "web.html"
        self._import_map_hash = _hash_import_map(self._files["/"].read_bytes())

    def handle_request(self, request: Request, on_loopback: bool) -> Response | None:
        """Return the response to `request`, or None to continue with the WebSocket handshake."""
        hosts, origins = request.headers.get_all("Host"), request.headers.get_all("Origin")
        if len(hosts) != 1 or not addresses.is_allowed_host_header(hosts[0], on_loopback):
            return _build_error_response(
                HTTPStatus.FORBIDDEN, "Use the address that `irrlicht web` prints."
            )
        if origins not in ([], [f"http://{hosts[0]}"]):  # only non-browser clients omit Origin
            return _build_error_response(HTTPStatus.FORBIDDEN, "Other sites cannot use Irrlicht.")
        if request.path == SOCKET_PATH:
            return None
        file = self._files.get(request.path.partition("?")[0])
        if not file:
            return _build_error_response(HTTPStatus.NOT_FOUND, "There is no such page.")
        response = _build_response(HTTPStatus.OK, _CONTENT_TYPES[file.suffix], file.read_bytes())
        # CSP has no syntax for an IPv6 address.
        host = f"*{hosts[0].removeprefix('[::1]')}" if hosts[0].startswith("[") else hosts[0]
        policy = _CSP_TEMPLATE.format(host=host, path=SOCKET_PATH, import_map=self._import_map_hash)
        response.headers["Content-Security-Policy"] = policy
        return response


def _hash_import_map(page: bytes) -> str:
    """Return the CSP hash of the import map in `page`. An import map can only be inline."""
    [import_map] = re.findall(rb'<script type="importmap">(.*?)</script>', page)
    return f"sha256-{b64encode(hashlib.sha256(import_map).digest()).decode()}"


def _build_error_response(status: HTTPStatus, reason: str) -> Response:
    return _build_response(status, "text/plain", f"{reason}\n".encode())


def _build_response(status: HTTPStatus, content_type: str, body: bytes) -> Response:
    headers = {
        "Content-Type": f"{content_type}; charset=utf-8",
        "Content-Length": str(len(body)),
        "Connection": "close",
        "Cache-Control": "no-cache",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(status, status.phrase, Headers(headers), body)
