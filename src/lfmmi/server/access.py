"""Which requests are answered.

Any page that the user visits can open a websocket to this machine, and its browser names that page
in `Origin`. A page can also have its own name resolve to this machine (DNS rebinding). Its origin
then looks like the server's, and only `Host` gives it away.
"""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Iterable

from websockets.datastructures import Headers

from lfmmi.errors import InputError

_HOST = r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?"


class Access:
    """Judges a request by its headers.

    Args:
        host: the name or address that the server was told to listen on.
        is_local: whether that is loopback.
        origins: other pages that may connect, such as "https://example.org".
    """

    def __init__(self, host: str, is_local: bool, origins: Iterable[str] = ()) -> None:
        self._is_local = is_local
        self._origins: set[str] = set()
        self._names = {"localhost", host.lower(), socket.gethostname().lower()}
        for origin in origins:
            parts = re.fullmatch(rf"(https?://{_HOST})/?", origin.lower(), re.ASCII)
            if parts is None:
                raise InputError(
                    f"--allow-origin {origin!r} is not an origin. Give a scheme and a host, with "
                    "no path, such as https://example.org or http://localhost:8080."
                )
            # Browsers leave out a default port.
            self._origins.add(re.sub(r"^(http:.*):80$|^(https:.*):443$", r"\1\2", parts[1]))
            self._names.add(parts["ipv6"] or parts["name"])

    def refusal(self, headers: Headers, is_websocket: bool) -> str | None:
        """Why the request is refused, or None if it is not."""
        hosts, origins = headers.get_all("Host"), headers.get_all("Origin")
        if len(hosts) != 1 or len(origins) > 1:
            return "A request needs one Host header, and at most one Origin."
        host = hosts[0].lower()
        if origins:
            origin = origins[0].lower()
            if origin in self._origins:
                return None
            if origin not in (f"http://{host}", f"https://{host}"):
                return "Pages of other origins are refused, unless --allow-origin names them."
        # A browser sends both headers. Other clients may know a public server by any name.
        is_program = is_websocket and not (origins and "User-Agent" in headers)
        if self._is_ours(host) or (is_program and not self._is_local):
            return None
        return "The Host is not this server's. Use its address, or give --allow-origin http://HOST."

    def _is_ours(self, host: str) -> bool:
        """Any port will do, since a tunnel or a container changes it."""
        parts = re.fullmatch(_HOST, host, re.ASCII)
        if parts is None:
            return False
        name = parts["ipv6"] or parts["name"]
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._names
        return True  # An address cannot be rebound.
