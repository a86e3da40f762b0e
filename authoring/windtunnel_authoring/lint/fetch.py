"""Fetch the pages that a suite names or its files link to, and no others."""

import asyncio
import ipaddress
import os
import socket
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urldefrag, urljoin, urlsplit

import aiohttp

from windtunnel_authoring.lint.extensions import OFFLINE
from windtunnel_authoring.lint.findings import NotCheckable
from windtunnel_core.suite.environment import AllowedHosts
from windtunnel_core.suite.lint import is_url
from windtunnel_runner.gateway.proxy.policy import (
    Destination,
    allows_address,
    allows_name,
    is_public,
    outbound_proxy,
)

MAX_URLS = 1000
MAX_REDIRECTS = 10
MAX_BODY_BYTES = 2 << 20
TIMEOUT_S = 15

_MAX_REQUESTS, _MAX_REQUESTS_PER_HOST = 16, 4
_REDIRECTS = (301, 302, 303, 307, 308)
_PRIVATE = "it is a private address; list its host under `lint.hosts`"


@dataclass(frozen=True)
class FetchResult:
    """Where a URL led. The page exists unless `broken` or `unknown` gives a reason."""

    url: str
    """The last URL in the chain of redirects."""
    statuses: tuple[int, ...] = ()
    broken: str | None = None
    unknown: str | None = None
    body: bytes = b""


class _PublicOnlyResolver(aiohttp.ThreadedResolver):
    async def resolve(self, *arguments: Any, **options: Any) -> Any:
        found = await super().resolve(*arguments, **options)
        if not all(is_public(ipaddress.ip_address(item["host"])) for item in found):
            raise NotCheckable(_PRIVATE)
        return found


class PageFetcher:
    """Fetches each URL once, a few at a time, and from a private address only if its host is trusted."""

    def __init__(self, named: Collection[str], hosts: Collection[str], *, offline: bool) -> None:
        """The hosts of the `named` URLs are trusted, as `hosts` are."""
        self._trusted = AllowedHosts(allow=[*hosts, *(str(destination_of(url)) for url in named)])
        self._labels = {destination_of(url).label for url in named}
        self._offline = offline
        self._results: dict[tuple[str, bool], asyncio.Task[FetchResult]] = {}
        self._slots = asyncio.Semaphore(_MAX_REQUESTS)
        self._slots_by_host: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_MAX_REQUESTS_PER_HOST)
        )
        self._timed_out: set[Destination] = set()

    async def fetch(self, url: str, *, read: bool = False) -> FetchResult:
        if self._offline:
            return FetchResult(url, unknown=OFFLINE)
        key = url.partition("#")[0], read
        if key not in self._results:
            if len(self._results) >= MAX_URLS:
                return FetchResult(url, unknown=f"only {MAX_URLS:,} URLs are tried")
            self._results[key] = asyncio.create_task(self._follow(*key))
        return await self._results[key]

    async def _follow(self, url: str, read: bool) -> FetchResult:
        statuses: tuple[int, ...] = ()
        try:
            first = destination_of(url)
            for _ in range(MAX_REDIRECTS + 1):
                to = destination_of(url)
                if to.label not in (first.label, *self._labels) and not allows_name(self._trusted, to):
                    raise NotCheckable(
                        f"it redirects to {url}; to follow it, list {to.label} under `lint.hosts`"
                    )
                status, location, body = await self._request(url, to, read)
                statuses += (status,)
                if status not in _REDIRECTS:
                    break
                if not location:
                    return FetchResult(url, statuses, broken=f"it answers {status} with no Location")
                url = urldefrag(urljoin(url, location)).url
            else:
                return FetchResult(url, statuses, broken=f"it redirects more than {MAX_REDIRECTS} times")
        except NotCheckable as error:
            return FetchResult(url, statuses, unknown=str(error))
        except ValueError:
            return FetchResult(url, statuses, broken=f"{url} is not an HTTP address")
        if 200 <= status < 300:
            return FetchResult(url, statuses, body=body)
        said = f"it redirects to {url}, which answers {status}" if statuses[1:] else f"it answers {status}"
        if status in (404, 410):
            return FetchResult(url, statuses, broken=said)
        # A login, a rate limit or an outage says nothing of whether the page exists.
        return FetchResult(url, statuses, unknown=said)

    async def _request(self, url: str, to: Destination, read: bool) -> tuple[int, str | None, bytes]:
        is_trusted = allows_address(self._trusted, to, ipaddress.ip_address("127.0.0.1"))
        if not is_trusted and _is_private_literal(to.host):
            raise NotCheckable(_PRIVATE)
        proxy = outbound_proxy(url, os.environ)
        async with self._slots_by_host[to.host], self._slots:
            if to in self._timed_out:
                raise NotCheckable(f"{to.label} did not answer an earlier request")
            connector = aiohttp.TCPConnector(resolver=None if is_trusted or proxy else _PublicOnlyResolver())
            try:
                async with (
                    asyncio.timeout(TIMEOUT_S),
                    aiohttp.ClientSession(connector=connector, max_field_size=64 << 10) as session,
                    # Many servers answer HEAD wrongly. The body is left unread instead.
                    session.get(url, allow_redirects=False, proxy=proxy) as response,
                ):
                    body = bytearray()
                    while (
                        read and len(body) <= MAX_BODY_BYTES and (piece := await response.content.readany())
                    ):
                        body += piece
                    return response.status, response.headers.get("Location"), bytes(body)
            except TimeoutError:
                self._timed_out.add(to)
                raise NotCheckable(f"there was no answer in {TIMEOUT_S} s") from None
            except aiohttp.ClientHttpProxyError as error:  # its text holds the proxy's password
                raise NotCheckable(f"the proxy answers {error.status}") from None
            except aiohttp.InvalidURL as error:
                raise ValueError(url) from error
            except (aiohttp.ClientError, OSError) as error:
                raise NotCheckable(f"it cannot be reached: {error}") from None


def destination_of(url: str) -> Destination:
    parts = urlsplit(url)
    if not (is_url(url) and parts.hostname):
        raise ValueError(url)
    return Destination(parts.hostname.rstrip("."), parts.port or (443 if parts.scheme == "https" else 80))


def _is_private_literal(host: str) -> bool:
    """Whether a host is a private IP address, which the resolver would never be asked about."""
    with suppress(UnicodeError):
        host = host.encode("idna").decode()  # as the client will spell it
    with suppress(OSError, ValueError):
        return not is_public(ipaddress.ip_address(host if ":" in host else socket.inet_aton(host)))
    return False
