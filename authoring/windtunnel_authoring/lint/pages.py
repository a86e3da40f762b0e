"""`llms.txt`, and the redirects of retired pages."""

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


async def lint_llms_txt(notes: SurfaceLog, max_characters: int, web: PageFetcher) -> None:
    """`notes.file` is a path or a URL."""
    text, base = await _read_llms_txt(notes, web)
    if text is None:
        return
    if len(text) > max_characters:
        what = f"it has {len(text):,} characters, and passes the limit of {max_characters:,} on this line"
        notes.add(text.count("\n", 0, max_characters) + 1, "llms-size", what, _SHORTEN)
    if text.lstrip().lower().startswith(("<!doctype", "<html")):
        notes.add(1, "llms-title", "it is an HTML page", "serve the Markdown itself")
        return
    tokens = MarkdownIt().parse(text)
    if not any(token.tag == "h1" for token in tokens):
        notes.add(1, "llms-title", "it has no title", "start it with `# ` and the project's name")
    if not any(token.type == "blockquote_open" for token in tokens):
        notes.add(1, "llms-summary", "it has no summary", "add a line that starts with `> ` below the title")
    links = list(_links(tokens))
    if not links:
        notes.add(1, "llms-links", "it links to nothing", "list pages as `- [Title](URL): what it holds`")
    await asyncio.gather(*(_lint_link(line, link, base, notes, web) for line, link in links))


async def _read_llms_txt(notes: SurfaceLog, web: PageFetcher) -> tuple[str | None, str]:
    """With the URL that its links start at, if it has one."""
    too_long = f"it is larger than {MAX_BODY_BYTES >> 20} MiB, so its links were not read"
    if not is_url(notes.file):
        try:
            if os.path.getsize(notes.file) <= MAX_BODY_BYTES:
                return read_text(Path(notes.file), max_bytes=MAX_BODY_BYTES), ""
            notes.add(1, "llms-size", too_long, _SHORTEN)
            notes.skip(1, "its links", "the file is too large")
        except InputError as error:
            notes.refuse(error)
        return None, ""
    visit = await web.visit(notes.file, read=True)
    if visit.unknown:
        notes.skip(1, "the file", visit.unknown)
    elif visit.broken:
        notes.add(1, "unreadable", visit.broken, "publish it, or correct the URL")
    elif len(visit.body) > MAX_BODY_BYTES:
        notes.add(1, "llms-size", too_long, _SHORTEN)
        notes.skip(1, "its links", "the file is too large")
    else:
        try:
            return decode_text(visit.body), visit.url
        except UnicodeDecodeError:
            notes.add(1, "unreadable", "it is not UTF-8 text", "serve it as UTF-8")
    return None, ""


def _links(tokens: list[Token]) -> Iterator[tuple[int, str]]:
    for token in tokens:
        line = token.map[0] + 1 if token.map else 1
        for child in token.children or ():
            line += child.type in ("softbreak", "hardbreak")
            if child.type == "link_open":
                yield line, str(child.attrs["href"])


async def _lint_link(line: int, link: str, base: str, notes: SurfaceLog, web: PageFetcher) -> None:
    fix = "correct the link, or remove it"
    if link.startswith(("#", "mailto:", "tel:")):
        return
    try:
        url = urljoin(base or ("https:" if link.startswith("//") else ""), link)
    except ValueError:
        url = link
    if is_url(url):
        visit = await web.visit(url)
        if visit.broken:
            notes.add(line, "link-broken", f"the link to {link} is broken: {visit.broken}", fix)
        elif visit.unknown:
            notes.skip(line, f"the link to {link}", visit.unknown)
        return
    path = unquote(link.partition("#")[0].partition("?")[0])
    if base or ":" in path.partition("/")[0]:
        notes.skip(line, f"the link to {link}", "it is neither a file nor an HTTP address")
    elif not os.path.exists(os.path.join(os.path.dirname(notes.file), path.lstrip("/"))):
        if path.startswith("/"):
            notes.skip(line, f"the link to {link}", "it starts at a site's root; list the file by its URL")
        else:
            notes.add(line, "link-broken", f"the link to {link} is broken: there is no such file", fix)


async def lint_redirect(redirect: Redirect, line: int, notes: SurfaceLog, web: PageFetcher) -> None:
    url, visit = redirect.url, await web.visit(redirect.url)
    fix = f"make the server answer 301, with Location: {redirect.to or 'the new page'}"
    first = visit.statuses[0] if visit.statuses else 0
    if 200 <= first < 300:
        what = f"{url} answers {first}, so an agent reads the old page; it follows no script or meta refresh"
        notes.add(line, "redirect-missing", what, fix)
    elif visit.broken:
        rule = "redirect-target" if 300 <= first < 400 else "redirect-missing"
        notes.add(line, rule, f"{url} leads nowhere: {visit.broken}", fix)
    elif visit.unknown:
        notes.skip(line, f"the redirect of {url}", visit.unknown)
    elif redirect.to and _page_identity(visit.url) != _page_identity(redirect.to):
        notes.add(line, "redirect-target", f"{url} leads to {visit.url}, not to {redirect.to}", fix)
    elif first not in (301, 308):
        notes.add(line, "redirect-temporary", f"{url} answers {first}, so indexes keep the old page", fix)


def _page_identity(url: str) -> tuple[object, str]:
    path = url.partition("#")[0].partition("://")[2].partition("/")[2]
    return destination_of(url), unquote(path).rstrip("/")
