"""Lint `llms.txt`, and the redirects of retired pages."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urljoin

from markdown_it import MarkdownIt
from markdown_it.token import Token

from windtunnel_authoring.lint.fetch import MAX_BODY_BYTES, PageFetcher, destination_of
from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_core.errors import InputError
from windtunnel_core.formats.text import decode_text, read_text
from windtunnel_core.suite.lint import Redirect, is_url

_SHORTEN = "keep an index here, and move the rest to the pages that it links to"


async def lint_llms_txt(log: SurfaceLog, max_characters: int, fetcher: PageFetcher) -> None:
    """Lint the `llms.txt` whose path or URL is `log.file`, and follow its links."""
    text, base = await _read_llms_txt(log, fetcher)
    if text is None:
        return
    if len(text) > max_characters:
        what = f"it has {len(text):,} characters, and passes the limit of {max_characters:,} on this line"
        log.add(text.count("\n", 0, max_characters) + 1, "llms-size", what, _SHORTEN)
    if text.lstrip().lower().startswith(("<!doctype", "<html")):
        log.add(1, "llms-title", "it is an HTML page", "serve the Markdown itself")
        return
    tokens = MarkdownIt().parse(text)
    if not any(token.tag == "h1" for token in tokens):
        log.add(1, "llms-title", "it has no title", "start it with `# ` and the project's name")
    if not any(token.type == "blockquote_open" for token in tokens):
        log.add(1, "llms-summary", "it has no summary", "add a line that starts with `> ` below the title")
    links = list(_links(tokens))
    if not links:
        log.add(1, "llms-links", "it links to nothing", "list pages as `- [Title](URL): what it holds`")
    await asyncio.gather(*(_lint_link(line, link, base, log, fetcher) for line, link in links))


async def _read_llms_txt(log: SurfaceLog, fetcher: PageFetcher) -> tuple[str | None, str]:
    """Return the file's text if it can be read, and the base URL of its links if it has one."""
    result = await fetcher.fetch(log.file, read=True) if is_url(log.file) else None
    try:
        if result and result.unknown:
            log.skip(1, "the file", result.unknown)
        elif result and result.broken:
            log.add(1, "unreadable", result.broken, "publish it, or correct the URL")
        elif (len(result.body) if result else os.path.getsize(log.file)) > MAX_BODY_BYTES:
            what = f"it is larger than {MAX_BODY_BYTES >> 20} MiB, so its links were not read"
            log.add(1, "llms-size", what, _SHORTEN)
            log.skip(1, "its links", "the file is too large")
        elif result:
            return decode_text(result.body), result.url
        else:
            return read_text(Path(log.file), max_bytes=MAX_BODY_BYTES), ""
    except InputError as error:
        log.refuse(error)
    except UnicodeDecodeError:
        log.add(1, "unreadable", "it is not UTF-8 text", "serve it as UTF-8")
    return None, ""


def _links(tokens: list[Token]) -> Iterator[tuple[int, str]]:
    for token in tokens:
        line = token.map[0] + 1 if token.map else 1
        for child in token.children or ():
            line += child.type in ("softbreak", "hardbreak")
            if child.type == "link_open":
                yield line, str(child.attrs["href"])


async def _lint_link(line: int, link: str, base: str, log: SurfaceLog, fetcher: PageFetcher) -> None:
    fix = "correct the link, or remove it"
    if link.startswith(("#", "mailto:", "tel:")):
        return
    try:
        url = urljoin(base or ("https:" if link.startswith("//") else ""), link)
    except ValueError:
        url = link
    if is_url(url):
        result = await fetcher.fetch(url)
        if result.broken:
            log.add(line, "link-broken", f"the link to {link} is broken: {result.broken}", fix)
        elif result.unknown:
            log.skip(line, f"the link to {link}", result.unknown)
        return
    path = unquote(link.partition("#")[0].partition("?")[0])
    if base or ":" in path.partition("/")[0]:
        log.skip(line, f"the link to {link}", "it is neither a file nor an HTTP address")
    elif not os.path.exists(os.path.join(os.path.dirname(log.file), path.lstrip("/"))):
        if path.startswith("/"):
            log.skip(line, f"the link to {link}", "it starts at a site's root; list the file by its URL")
        else:
            log.add(line, "link-broken", f"the link to {link} is broken: there is no such file", fix)


async def lint_redirect(redirect: Redirect, line: int, log: SurfaceLog, fetcher: PageFetcher) -> None:
    url, result = redirect.url, await fetcher.fetch(redirect.url)
    fix = f"make the server answer 301, with Location: {redirect.to or 'the new page'}"
    first = result.statuses[0] if result.statuses else 0
    if 200 <= first < 300:
        what = f"{url} answers {first}, so an agent reads the old page; it follows no script or meta refresh"
        log.add(line, "redirect-missing", what, fix)
    elif result.broken:
        rule = "redirect-target" if 300 <= first < 400 else "redirect-missing"
        log.add(line, rule, f"{url} leads nowhere: {result.broken}", fix)
    elif result.unknown:
        log.skip(line, f"the redirect of {url}", result.unknown)
    elif redirect.to and _page_identity(result.url) != _page_identity(redirect.to):
        log.add(line, "redirect-target", f"{url} leads to {result.url}, not to {redirect.to}", fix)
    elif first not in (301, 308):
        log.add(line, "redirect-temporary", f"{url} answers {first}, so indexes keep the old page", fix)


def _page_identity(url: str) -> tuple[object, str]:
    path = url.partition("#")[0].partition("://")[2].partition("/")[2]
    return destination_of(url), unquote(path).rstrip("/")
