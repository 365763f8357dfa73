"""Downloading one URL, within limits on its address, size and time."""

import socket
from dataclasses import dataclass

import aiohttp
import anyio
from aiohttp.abc import ResolveResult
from yarl import URL

from teambus_protocol.schema.errors import ToolError
from teambus_worker.toolsets.addresses import AddressRule

_MAX_REDIRECTS = 10
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; teambus)", "Accept": "text/html, text/*;q=0.9, */*;q=0.5"}


@dataclass(frozen=True)
class Download:
    body: bytes
    content_type: str
    whole: bool
    charset: str | None


class _CheckedResolver(aiohttp.ThreadedResolver):
    """Checks the very addresses that are then connected to, so a name cannot change its answer in between."""

    def __init__(self, rule: AddressRule) -> None:
        super().__init__()
        self._rule = rule

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if permitted := [result for result in found if self._rule.permits(host, result["host"])]:
            return permitted
        raise _refusal(host)


async def download(url: str, rule: AddressRule, max_bytes: int, timeout: float) -> Download:
    # A session for each download, so that no cookie passes between conversations. It ignores proxy settings,
    # since a proxy would resolve names where we cannot check them.
    connector = aiohttp.TCPConnector(resolver=_CheckedResolver(rule), use_dns_cache=False)
    async with aiohttp.ClientSession(connector=connector, headers=_HEADERS, timeout=aiohttp.ClientTimeout()) as session:
        try:
            with anyio.fail_after(timeout):
                return await _follow(session, URL(url if "://" in url else f"https://{url}"), rule, max_bytes)
        except TimeoutError:
            raise ToolError(f"{url} did not arrive within {timeout:g} s. Try another page.") from None
        except ValueError:
            raise ToolError(f"{url!r} leads to no valid address. Give one like https://example.com/page.") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ToolError(f"Cannot fetch {url}: {error}. Check the address, or try another page.") from None


async def _follow(session: aiohttp.ClientSession, url: URL, rule: AddressRule, max_bytes: int) -> Download:
    for _ in range(_MAX_REDIRECTS + 1):
        if url.scheme not in ("http", "https") or not (host := url.raw_host):
            raise ToolError(f"Cannot fetch {url}. Give an http or https address.")
        # aiohttp takes these for addresses, and never shows them to the resolver.
        if (":" in host or host.replace(".", "").isdigit()) and not rule.permits(host, host):
            raise _refusal(host)
        async with session.get(url, allow_redirects=False) as response:
            if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                url = url.join(URL(response.headers["Location"]))
                continue
            if response.status >= 400:
                raise ToolError(f"{url} answered {response.status} {response.reason}. Try another page.")
            body = bytearray()
            while len(body) <= max_bytes and (data := await response.content.readany()):
                body += data
            return Download(bytes(body[:max_bytes]), response.content_type, len(body) <= max_bytes, response.charset)
    raise ToolError(f"Gave up after {_MAX_REDIRECTS} redirects, at {url}. Try another page.")


def _refusal(host: str) -> ToolError:
    return ToolError(f"Refused: {host} is not a public address. Only the toolset's owner can allow it, with allow=.")
