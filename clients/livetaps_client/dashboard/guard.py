"""Who may use the dashboard: its own page, under a name of this machine, with the token if there is one."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Iterable

from aiohttp import web

from livetaps.errors import Forbidden, Refused, shown

TOKEN_VARIABLE = "LIVETAPS_DASHBOARD_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,1024}")  # what a header can carry
_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?", re.ASCII)

# plotly draws heat maps as data: images, and has these inline styles. Only the first affects the picture.
_STYLES = (
    "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=' "  # an empty one, which it fills rule by rule
    "'sha256-AR/cKIZjWPcPmBUPDA6oti9XBiTbJvz0Cro2J1VzzS8=' "  # a probe for pixelated images
    "'sha256-+T/hjl2XrgJTzSRmeB5fsPRFBPiVBrjXputZE8EKXwg='"  # for its maps
)
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-hashes' {_STYLES}; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class NoToken(Refused):
    code = "token"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class Guard:
    def __init__(self, host: str, token: str | None = None, names: Iterable[str] = ()) -> None:
        """`host` is where it listens, and `names` are what else browsers may call it."""
        self._token, self._names = token, {name.lower() for name in names}
        self._public = not _is_loopback(host.lower())
        if token is None and (self._public or self._names):
            raise Refused(
                f"other machines could reach {shown(host if self._public else min(self._names))}, "
                f"so the dashboard needs a token: set {TOKEN_VARIABLE}, or give --token-file"
            )
        if token is not None and not _TOKEN.fullmatch(token):
            raise Refused(
                "the token must be 16 to 1,024 ASCII characters without spaces; "
                "`openssl rand -hex 16` makes one"
            )
        if self._public:
            self._names |= {host.lower(), socket.gethostname().lower()}

    def check(self, request: web.BaseRequest) -> None:
        host = request.headers.get("Host", "").lower()
        if not self._answers_to(host):
            raise Forbidden(f"the dashboard is not called {shown(host)}; --allow-host gives it another name")
        own = (None, f"http://{host}", f"https://{host}")  # https behind a proxy
        # Images and scripts carry no Origin. A link from elsewhere may open the page, and no more.
        foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and request.path != "/"
        if request.headers.get("Origin") not in own or foreign:
            raise Forbidden("the dashboard answers only its own page")
        if self._token and request.path.startswith("/api/"):  # the page's own files hold no data
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                raise NoToken("the dashboard's token is missing or wrong")

    def _answers_to(self, host: str) -> bool:
        """Another site can point its own name at this machine, but it cannot own a bare address."""
        if not (parts := _HOST.fullmatch(host)):
            return False
        name = parts["six"] or parts["name"]
        return _is_loopback(name) or name in self._names or (self._public and _address(name) is not None)
