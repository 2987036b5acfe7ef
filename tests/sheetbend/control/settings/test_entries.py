"""Lists, local names and upstreams through the API, which must give no hold on the machine."""

import time

from tests.support.programs import free_port
from tests.support.settings_api import household
from tests.support.upstream import Upstream, address_of
from tests.support.website import Website

KID = "10.1.0.30"
SECRET = "hunter2"


async def test_lists_come_with_their_figures_and_only_block(tmp_path, upstream, monkeypatch):
    text = "ads.example\n203.0.113.9 bank.example\n"
    with Website(tmp_path) as site:
        site.respond = site.page(text)
        began, urls = int(time.time()), [f"{site.url}/{path}" for path in ("a/hosts", "b/hosts", "b/hosts?key=1", "c")]
        async with household(tmp_path, upstream, local={"download_ca_file": site.certificate}) as home:
            await home.add("groups", name="kids", networks=["10.1.0.0/16"])
            await home.add("lists", url=urls[0], groups=["kids"])
            assert await home.blocks("ads.example", KID) and not await home.blocks("ads.example")
            assert await home.blocks("bank.example", KID)
            await home.add("lists", url=urls[1], enabled=False)
            await home.add("lists", url=urls[2], enabled=False)
            await home.add("lists", url=urls[3], name="Mine", kind="allowlist")
            assert not await home.blocks("ads.example", KID)
            shown = await home.call("GET", "lists")
            titles = ["127.0.0.1 a/hosts", "127.0.0.1 hosts (1)", "127.0.0.1 hosts (2)", "Mine"]
            assert [row["title"] for row in shown] == titles
            assert [shown[0][key] for key in ("rules", "bytes", "hits", "error")] == [2, len(text), 2, None]
            assert 0 <= shown[0]["age_seconds"] <= time.time() - began + 1 and began <= shown[0]["hits_since"]
            await home.call("DELETE", "lists", key=urls[3])
            await home.call("PATCH", "lists", {"groups": [""]}, key=urls[0])
            assert await home.blocks("ads.example") and site.requests == ["/a/hosts", "/c"]

            site.respond = site.page("", 503)
            await home.refusal("POST", "refresh")
            assert "503" in (await home.show("lists"))[urls[0]]["error"]
            for response, cause in [
                (f"HTTP/1.1 403 {SECRET}\r\nContent-Length: 0\r\n\r\n", "403: Forbidden"),
                (f"SSH-2.0-{SECRET}\r\n", "not valid HTTP"),
                (f"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{SECRET}\r\n", "incomplete"),
                (f"HTTP/1.1 302 Found\r\nLocation: file:///{SECRET}\r\n\r\n", "no valid host"),
                (f"HTTP/1.1 302 Found\r\nLocation: https://[{SECRET}]/\r\n\r\n", "not valid HTTP"),
                (f"HTTP/1.1 200 OK\r\nContent-Length: 14\r\n\r\n<p>{SECRET}</p>", "not a list"),
            ]:
                site.respond = site.raw(response.encode())
                error = await home.refusal("POST", "lists", {"url": f"{site.url}/new?{SECRET}"})
                assert cause in error and SECRET not in error
            assert len(list((tmp_path / "state" / "lists").glob("*.v1"))) == 2
            monkeypatch.setattr("sheetbend.control.settings.edits.KEPT_CHANGES", 2)
            await home.post("block", name="a.example")  # the removal of a list can now no longer be undone
            assert len(list((tmp_path / "state" / "lists").glob("*.v1"))) == 1


async def test_local_names_aliases_and_upstreams(tmp_path):
    with Upstream() as first, Upstream() as second:
        stored = {"upstreams": [first.url], "dnssec": False}
        async with household(tmp_path) as home:
            await home.add("forwards", **stored)
            await home.add("forwards", zone="LAN.", upstreams=second.url)
            await home.add("names", name="NAS.home.arpa.", value="10.0.0.5")
            await home.add("names", name="*.files.home.arpa", value="nas.home.arpa")
            assert await home.answer("a.files.home.arpa") == ["nas.home.arpa.", "10.0.0.5"]
            assert await home.answer("5.0.0.10.in-addr.arpa", "PTR") == ["nas.home.arpa."]
            await home.call("PATCH", "names", {"value": "FD00::0:5"}, key="nas.home.arpa A 10.0.0.5")
            assert await home.answer("nas.home.arpa", "AAAA") == ["fd00::5"]
            clash = {"name": "nas.home.arpa", "value": "other.example"}
            assert "can have no other record" in await home.refusal("POST", "names", clash)

            for name in "a.example", "printer.lan":
                assert await home.answer(name) == [address_of(name)]
            assert (first.asked["a.example."], second.asked["printer.lan."]) == (1, 1)
            await home.call("PATCH", "forwards", {"upstreams": [second.url]}, key=".")
            await home.answer("b.example")
            assert (first.asked["b.example."], second.asked["b.example."]) == (0, 1)


async def test_a_wrong_entry_is_refused_with_its_cause(tmp_path, upstream):
    (path := tmp_path / "secret").write_text(SECRET)
    url, device = f"https://127.0.0.1:{free_port()}/list", {"name": "a", "addresses": ["10.0.0.1"]}
    forward = {"zone": "lan", "upstreams": [upstream.url]}
    async with household(tmp_path, upstream) as home:
        await home.add("groups", name="kids", networks=["10.1.0.0/16"])
        for kind, fields, cause in [
            *(("lists", {"url": each}, "https://host/path") for each in (str(path), f"file://{path}", "secret")),
            ("lists", {"url": "http://127.0.0.1:1/"}, "https://host/path"),
            ("lists", {"url": f"axfr://127.0.0.1:1/zone?key={path}", "kind": "rpz"}, "https://host/path"),
            ("lists", {"url": url, "trusted": True}, "trusted: a list has no such field"),
            ("lists", {"url": f"https://me:{SECRET}@127.0.0.1:1/"}, "password"),
            ("lists", {"url": url, "groups": ["cats"]}, "no group 'cats'"),
            ("lists", {"url": url}, "cannot download"),
            ("groups", {"name": "a", "blocklists": [str(path)]}, "no such field"),
            ("groups", {"name": "a/b"}, "letters, digits"),
            ("groups", {"name": "Kids"}, "a group kids already"),
            ("groups", {"name": "kids", "safe_search": True}, "exists already"),
            ("groups", {"name": "a", "networks": ["10.1.0.0/16"]}, "kids has the network"),
            ("devices", device | {"cert": str(path)}, "only in the configuration file"),
            ("devices", device | {"mac": ["02:00"]}, "mac[1]: '02:00' is not a MAC address"),
            ("devices", device | {"group": "cats"}, "no group 'cats'; there are: kids"),
            ("devices", device | {"name": "a\nb"}, "printable"),
            ("devices", {"name": "a"}, "to be known by"),
            ("devices", ["a"], "an object"),
            ("forwards", forward | {"ca_file": str(path)}, "no such field"),
            ("forwards", forward | {"upstreams": ["http://127.0.0.1:1/admin"]}, "only in the configuration file"),
            ("forwards", forward | {"upstreams": ["tls://dns.example"]}, "is a host name"),
            ("forwards", forward | {"upstreams": []}, "at least one"),
            ("names", {"name": "$INCLUDE", "value": str(path), "type": "TXT"}, "not a domain name"),
            ("names", {"name": "a.lan", "value": f"x\n$INCLUDE {path}", "type": "TXT"}, "one line"),
            ("names", {"name": "a.lan", "value": "10.0.0.256"}, "not an IP address or a domain name"),
            ("names", {"name": "a.lan", "value": "::1", "type": "A"}, "not a record"),
            ("names", {"name": "a.lan", "value": "a.lan"}, "itself"),
        ]:
            error = await home.refusal("POST", kind, fields)
            assert cause in error and SECRET not in error, (fields, error)
        for body in b"{", b'{"name": "\\ud800"}', b"[" * 100_000:
            assert (await home.http.post("groups", content=body)).json() == {"error": "the body must be JSON"}
        assert (await home.http.post("middleware", json={"call": "os:system"})).status_code == 404
        assert (await home.http.post("groups", json={"name": "a"}, headers={"Authorization": ""})).status_code == 401
        assert (await home.server.stats())["problems"] == []


async def test_an_address_may_be_written_as_in_a_zone_file(tmp_path, upstream):
    async with household(tmp_path, upstream) as home:
        await home.add("names", name="nas.lan", type="A", value="10.0.0.5 ; in the cellar")
        assert await home.answer("nas.lan") == ["10.0.0.5"]
