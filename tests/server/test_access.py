"""Who is answered. Other hosts' names are only written in headers; every socket is on loopback."""

from http.client import HTTPConnection

import pytest
from websockets.datastructures import Headers

from lfmmi import InputError
from lfmmi.server.access import Access
from tests.server.clients import handshake, plain_socket


def test_only_programs_and_the_server_s_own_pages_connect(start_server):
    address = start_server(allow_origin=["HTTPS://App.example:443/"])
    own = f"Host: {address}"
    cases = [
        (101, [own]),
        (101, [own, f"Origin: http://{address}"]),
        (101, ["Host: LocalHost:9", "Origin: http://localhost:9"]),  # Through a tunnel.
        (101, ["Host: [::1]:9", "Origin: http://[::1]:9"]),
        (101, [own, "Origin: https://app.example"]),
        (101, ["Host: app.example"]),  # Through that site's proxy.
        (403, [own, "Origin: http://app.example"]),
        (403, [own, "Origin: https://app.example.other.example"]),
        (403, [own, "Origin: http://other.example"]),
        (403, [own, "Origin: http://127.0.0.1:9"]),
        (403, [own, "Origin: null"]),
        (403, [own, "Origin: "]),
        (403, [own, f"Origin: http://{address}", "Origin: http://other.example"]),
        (403, ["Host: other.example:2700", "Origin: http://other.example:2700"]),
        (403, ["Host: 127.0.0.1.other.example"]),
        (403, ["Host: other.example@localhost"]),
        (403, [own, own]),
        (403, []),
    ]
    for expected, headers in cases:
        with plain_socket(address) as sock:
            assert handshake(sock, *headers) == expected, headers


def test_a_public_server_takes_any_name_from_a_program_but_not_from_a_browser():
    access = Access("0.0.0.0", is_local=False)
    named = {"Host": "asr:2700"}
    with_origin = named | {"Origin": "http://asr:2700"}  # As Python's websocket-client sends it.
    assert access.refusal(Headers(named), is_websocket=True) is None
    assert access.refusal(Headers(with_origin), is_websocket=True) is None
    assert access.refusal(Headers(with_origin | {"User-Agent": "Mozilla"}), is_websocket=True)
    assert access.refusal(Headers(named | {"Origin": "http://other.example"}), is_websocket=True)
    assert access.refusal(Headers(named), is_websocket=False)


@pytest.mark.parametrize("origin", ["*", "null", "example.org", "https://example.org/page"])
def test_an_allowed_origin_must_be_one(origin):
    with pytest.raises(InputError, match="is not an origin"):
        Access("127.0.0.1", True, [origin])


def test_only_the_page_s_own_files_are_served(address):
    def get(path, **headers):
        connection = HTTPConnection(address, timeout=30)
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.headers, response.read()

    status, headers, body = get("/?from=bookmark")
    assert (status, headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    assert "default-src 'self'" in headers["Content-Security-Policy"] and b"Live captions" in body
    assert [get(path)[0] for path in ("/../server.py", "/server.py", "/page/")] == [404] * 3
    assert get("/", Host="other.example")[0] == 403
