"""The model's HTTP, against servers and proxies that send exact bytes, on both event loops."""

import asyncio
import base64
import contextlib
import gzip
import re
import socket
import ssl
import zlib

import pytest
import trustme

from teambus_protocol.schema.errors import ModelError
from teambus_worker.models.openai import connection
from teambus_worker.models.openai.model import OpenAIChat
from tests.support.model_server import chunk
from tests.worker.models.asking import ask

BODY = (chunk({"content": "Hi"}, "stop") + "data: [DONE]\n\n").encode()
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
AUTHORITY = trustme.CA()


def sized(body, head=OK):
    return head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def part(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


@pytest.fixture(autouse=True)
def no_proxies_and_our_authority(monkeypatch, tmp_path):
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


def certificate(name, authority=AUTHORITY):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return context


class Server:
    """Answers each request with these pieces, one at a time. None hangs up. A CONNECT leads to `behind`."""

    def __init__(self, *pieces, tls=None, behind=None):
        self.pieces, self.tls, self.behind = pieces, tls, behind
        self.heads, self.lines, self.open = [], 0, set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self.tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http{'s' if self.tls else ''}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self.open:
            writer.transport.abort()
        await self.until_lines_close()

    async def until_lines_close(self):
        async with asyncio.timeout(30):
            while self.open:
                await asyncio.sleep(0.005)

    async def _serve(self, reader, writer):
        self.lines += 1
        self.open.add(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError), contextlib.closing(writer):
            while await self._answer(reader, writer):
                pass
        self.open.discard(writer)

    async def _answer(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        self.heads.append(head := re.sub(r"(?m)^[\w-]+:", lambda name: name[0].lower(), head))
        if self.behind:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.behind.port)
            writer.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
            await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))
            return False
        if length := re.search(r"content-length: (\d+)", head):
            await reader.readexactly(int(length[1]))
        for piece in self.pieces:
            if piece is None or writer.is_closing():
                return False
            writer.write(piece)
            await asyncio.sleep(0.001 if len(self.pieces) > 1 else 0)
        return True


async def relay(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while (data := await reader.read(65536)) and not writer.is_closing():
            writer.write(data)


@contextlib.asynccontextmanager
async def opened(url, **options):
    model = OpenAIChat("m", base_url=url, **{"retries": 0} | options)
    await model.open()
    try:
        yield model
    finally:
        await model.close()


async def asked_twice(url, **options):
    async with opened(url, **options) as model:
        return [(await ask(model)).message.content for _ in range(2)]


@pytest.mark.parametrize(
    ("pieces", "lines"),
    [
        ([sized(BODY)], 1),
        ([CHUNKED + part(BODY[:9]), part(BODY[9:]) + b"0\r\nTrailer: yes\r\n\r\n"], 1),
        ([*(bytes([byte]) for byte in CHUNKED + part(BODY)[:-4]), b"\n\n\r\n0\r\n\r\n"], 1),
        ([b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", sized(BODY)], 1),
        ([sized(gzip.compress(BODY), OK + b"Content-Encoding: gzip\r\n")], 1),
        ([sized(zlib.compress(BODY), OK + b"Content-Encoding: deflate\r\n")], 1),
        ([b"HTTP/1.1 200 OK\nContent-Length: %d\n\n%b" % (len(BODY), BODY)], 1),
        ([sized(BODY, OK + b"Connection: close\r\n")], 2),
        ([b"HTTP/1.0 200 OK\r\n\r\n", b'{"choices": [{"message": {"content": "Hi"}}]}', None], 2),
        ([CHUNKED + part(BODY)], 2),
        ([sized(BODY) + sized(BODY.replace(b"Hi", b"No"))], 2),
    ],
    ids=[
        "length",
        "chunks",
        "bytewise",
        "hints",
        "gzip",
        "deflate",
        "bare-lf",
        "close",
        "until-eof",
        "no-last-chunk",
        "unasked",
    ],
)
async def test_each_framing_is_read_and_a_line_is_kept_only_if_it_is_clean(pieces, lines):
    async with Server(*pieces) as server:
        assert await asked_twice(server.url) == ["Hi", "Hi"]
    assert server.lines == lines


@pytest.mark.parametrize(
    ("pieces", "said"),
    [
        ([b"INFO {}\r\n"], "does not speak HTTP"),
        ([OK, *[b"X-Padding: " + b"x" * 100_000 + b"\r\n"] * 12], "does not speak HTTP"),
        ([sized(b"not gzip", OK + b"Content-Encoding: gzip\r\n")], "before the reply was whole"),
        ([None], "connection was lost"),
        ([OK, None], "connection was lost"),
        ([sized(BODY)[:70], None], "stopped before the reply was whole"),
        ([sized(b"", b"HTTP/1.1 307 Moved\r\nLOCATION: http://elsewhere.invalid/v1?key=k\r\n")], r"invalid/v1\. If"),
        ([b"HTTP/1.1 400 Bad\r\n\r\nNo such field", None], "HTTP 400: No such field"),
    ],
    ids=[
        "other-protocol",
        "endless-head",
        "bad-gzip",
        "silence",
        "half-a-head",
        "half-a-body",
        "redirect",
        "error-until-eof",
    ],
)
async def test_what_is_no_whole_response_is_explained(pieces, said):
    async with Server(*pieces) as server:
        with pytest.raises(ModelError, match=said):
            await asked_twice(server.url)
    assert len(server.heads) == 1


async def test_a_server_that_never_begins_is_given_up():
    async with Server() as server:
        with pytest.raises(ModelError, match=r"nothing came for 0\.2 s"):
            await asked_twice(server.url, timeout=0.2)
        await server.until_lines_close()


async def test_a_url_cannot_add_to_the_request_and_the_length_is_ours():
    async with Server(sized(BODY)) as server:
        await asked_twice(f"{server.url}/my v1/é%2F?a=b c&d=1", headers={"Content-Length": "1", "X-Mine": "yes"})
    first, *fields = server.heads[0].splitlines()
    assert first == "POST /my%20v1/%C3%A9%2F/chat/completions?a=b+c&d=1 HTTP/1.1"
    assert {f"host: 127.0.0.1:{server.port}", "x-mine: yes"} <= set(fields)
    assert server.heads[0].count("content-length") == 1


async def test_idle_lines_are_closed(monkeypatch):
    monkeypatch.setattr(connection, "_IDLE_SECONDS", 0.05)
    async with Server(sized(BODY)) as server, opened(server.url) as model:
        await ask(model)
        await server.until_lines_close()
        await ask(model)
    assert server.lines == 2


async def test_a_burst_shares_one_lookup_and_tries_each_address(monkeypatch):
    lookups = []

    async def addresses(name, asked_port, **_options):
        lookups.append(name)
        found = [(name, asked_port)] if name == "127.0.0.1" else [unused.getsockname(), ("127.0.0.1", port)]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", address) for address in found]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", addresses)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with Server(sized(BODY)) as server, opened("http://bücher.invalid/v1") as model:
            port = server.port
            await asyncio.gather(*(ask(model) for _ in range(20)))
    assert [name for name in lookups if name.endswith("invalid")] == ["xn--bcher-kva.invalid"]
    assert "host: xn--bcher-kva.invalid\r\n" in server.heads[0]


async def test_tls_to_a_trusted_server():
    async with Server(sized(BODY), tls=certificate("127.0.0.1")) as server:
        assert await asked_twice(server.url) == ["Hi", "Hi"]
    assert server.lines == 1


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize("stranger", [False, True], ids=["other-name", "other-authority"])
async def test_nothing_is_sent_to_a_server_with_the_wrong_certificate(monkeypatch, proxied, stranger):
    name = "models.invalid" if proxied else "127.0.0.1"
    tls = certificate(name, trustme.CA()) if stranger else certificate("other.invalid")
    async with Server(sized(BODY), tls=tls) as server, Server(behind=server) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        with pytest.raises(ModelError, match=r"TLS failed.*SSL_CERT_FILE"):
            await asked_twice(f"https://{name}:{server.port}")
    assert not server.heads


async def test_plain_http_goes_through_the_proxy_with_its_login(monkeypatch):
    async with Server(sized(BODY)) as proxy:
        monkeypatch.setenv("http_proxy", f"me:p%40ss@127.0.0.1:{proxy.port}")
        assert await asked_twice("http://models.invalid:8080/v1") == ["Hi", "Hi"]
    assert proxy.heads[0].startswith("POST http://models.invalid:8080/v1/chat/completions HTTP/1.1\r\n")
    assert f"proxy-authorization: Basic {base64.b64encode(b'me:p@ss').decode()}\r\n" in proxy.heads[0]


@pytest.mark.parametrize("secure_proxy", [False, True])
async def test_https_is_tunnelled_and_each_side_sees_only_its_own_secret(monkeypatch, secure_proxy):
    async with (
        Server(sized(BODY), tls=certificate("models.invalid")) as server,
        Server(behind=server, tls=certificate("127.0.0.1") if secure_proxy else None) as proxy,
    ):
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//me:pass@"))
        assert await asked_twice("https://models.invalid/v1", api_key="the-key") == ["Hi", "Hi"]
    (connect,) = proxy.heads
    assert connect.startswith("CONNECT models.invalid:443 HTTP/1.1\r\n")
    assert "proxy-authorization" in connect and "the-key" not in connect
    assert "the-key" in server.heads[0] and "proxy-authorization" not in server.heads[0]


async def test_a_proxy_that_refuses_is_named(monkeypatch):
    async with Server(sized(b"Who are you?", b"HTTP/1.1 407 Log in\r\n")) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        with pytest.raises(ModelError, match=r"the proxy answered HTTP 407.*HTTPS_PROXY"):
            await asked_twice("https://models.invalid/v1")


@pytest.mark.parametrize("address", ["socks5://me:secret@127.0.0.1:1", "http://me:secret@[", "me:secret@127.0.0.1:x"])
async def test_a_bad_proxy_address_is_explained_and_not_shown(monkeypatch, address):
    monkeypatch.setenv("https_proxy", address)
    with pytest.raises(ModelError, match=r"proxy's address.*HTTPS_PROXY") as caught:
        await asked_twice("https://models.invalid/v1")
    assert "secret" not in str(caught.value)


async def test_loopback_is_never_proxied(monkeypatch):
    async with Server(sized(BODY)) as server, Server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        await asked_twice(server.url)
    assert not proxy.lines
