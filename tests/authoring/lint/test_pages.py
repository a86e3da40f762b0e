import socket

from tests.support.linting import found, linted, rules, site, statuses
from windtunnel_authoring.lint import fetch

HEAD = "# Shop\n\n> Sells things.\n\n"


def index(*links):
    return HEAD + "".join(f"- [Page]({link}): about it\n" for link in links)


def test_the_size_and_shape_of_an_index(tmp_path):
    files = {
        "good.txt": index("a%20b.md#top", "/a%20b.md", "#x").replace("\n", "\r\n").encode("utf-16"),
        "a b.md": "",
        "bare.txt": "Things.\n```\n[not a link](gone.md)\n```\n",
        "long.txt": index("gone.md", "/elsewhere"),
    }
    report = linted(
        tmp_path, files, llms_txt=["good.txt", "bare.txt", {"path": "long.txt", "max_characters": 10}]
    )
    assert found(report) == [
        *(("bare.txt", 1, rule) for rule in ("llms-title", "llms-summary", "llms-links")),
        ("long.txt", 3, "llms-size"),
        ("long.txt", 5, "link-broken"),
    ]
    assert statuses(report) == ["ok", "failed", "failed"]
    assert [item.line for item in report.not_checked] == [6]


def test_only_a_page_that_is_gone_is_broken_and_only_one_that_answers_passes(tmp_path):
    links = ["ok", "ok#part", "moved", "gone", "loop", "login", "busy"]
    pages = {
        "/ok": (200, ""),
        "/moved": (301, "/ok"),
        "/loop": (302, "/loop"),
        "/login": (403, ""),
        "/busy": (503, ""),
    }
    with site(pages | {"/llms.txt": (200, index(*links))}) as (url, asked):
        report = linted(tmp_path, llms_txt=f"{url}/llms.txt")
    assert found(report) == [("llms.txt", 8, "link-broken"), ("llms.txt", 9, "link-broken")]
    assert [(item.line, item.why) for item in report.not_checked] == [
        (10, "it answers 403"),
        (11, "it answers 503"),
    ]
    assert asked.count("/ok") == 2


def test_a_private_host_is_asked_only_if_the_suite_names_it(tmp_path):
    with site({"/a": (200, "")}) as (url, asked):
        port = url.rpartition(":")[2]
        files = {"llms.txt": index(f"{url}/a", f"http://localhost:{port}/a")}
        report = linted(tmp_path, files, llms_txt="llms.txt")
        assert (statuses(report), asked) == (["not_checked"], [])
        assert ["lint.hosts" in item.why for item in report.not_checked] == [True, True]
        assert statuses(linted(tmp_path, llms_txt="llms.txt", hosts=["127.0.0.1", f"localhost:{port}"])) == [
            "ok"
        ]


def test_a_redirect_to_a_site_that_nothing_names_is_not_followed(tmp_path):
    with site({"/new": (200, "")}) as (other, asked), site({"/old": (301, f"{other}/new")}) as (url, _):
        assert statuses(linted(tmp_path, redirects=[{"url": f"{url}/old"}])) == ["not_checked"]
        assert not asked
        assert statuses(linted(tmp_path, redirects=[{"url": f"{url}/old", "to": f"{other}/new"}])) == ["ok"]


def test_offline_nothing_is_asked_and_nothing_passes(tmp_path):
    with site({}) as (url, asked):
        surfaces = {"llms_txt": ["llms.txt", f"{url}/llms.txt"], "redirects": [{"url": f"{url}/old"}]}
        report = linted(tmp_path, {"llms.txt": index(f"{url}/a")}, options={"offline": True}, **surfaces)
    assert (asked, statuses(report), report.complete) == ([], ["not_checked"] * 3, False)
    assert report.fails(strict=True) and not report.fails(strict=False)


def test_a_server_that_is_down_or_silent_is_not_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "TIMEOUT_S", 0.2)
    with socket.socket() as down, socket.create_server(("127.0.0.1", 0)) as silent:
        down.bind(("127.0.0.1", 0))
        redirects = [{"url": f"http://127.0.0.1:{item.getsockname()[1]}/old"} for item in (down, silent)]
        assert statuses(linted(tmp_path, redirects=redirects)) == ["not_checked"] * 2


def test_a_retired_page_must_lead_for_good_to_its_successor(tmp_path):
    retired = {
        "/good": (301, "/new/"),
        "/temporary": (302, "/new/"),
        "/home": (301, "/"),
        "/dead-end": (301, "/nowhere"),
        "/stale": (200, "<meta http-equiv=refresh content='0; /new/'>"),
        "/gone": (404, ""),
    }
    with site(retired | {"/new/": (200, ""), "/": (200, "")}) as (url, _):
        report = linted(tmp_path, redirects=[{"url": url + path, "to": f"{url}/new"} for path in retired])
    assert statuses(report)[0] == "ok"
    assert rules(report) == ["redirect-temporary", *["redirect-target"] * 2, *["redirect-missing"] * 2]
