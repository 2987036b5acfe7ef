"""A household's ordinary upkeep, all from a phone."""

import re
import time

from playwright.sync_api import expect

from tests.support.programs import free_port
from tests.support.upstream import address_of


def test_a_device_that_asked_is_named_and_its_group_loses_services_at_night(home, phone):
    home.ask("www.example.com", 30)
    phone.open("groups")
    phone.press("Add a group")
    phone.fill({"Name": "my kids"})
    phone.press("Add")
    phone.sees("must be letters, digits")
    phone.fill({"Name": "kids"})
    phone.submit("Add")
    phone.press("Devices", "link")
    phone.choose("192.168.1.30")
    phone.fill({"Name": "Tablet", "Group": "kids"})
    phone.submit("Save")
    phone.open("groups")
    phone.sees("Tablet")
    phone.press("Block a service")
    for service in "YouTube", "Roblox":
        phone.button(service, "checkbox").press("Space")
    start, end = (time.strftime("%H:%M", time.gmtime(time.time() + shift)) for shift in (-3600, 3600))
    phone.fill({"When": "Daily, between…", "From": start, "Until": end})
    phone.submit("Block")
    phone.sees(f"Daily {start} to {end} · in force now")
    rows = [{"name": name, "client": f"192.168.1.{host}"} for name in ("youtu.be", "roblox.com") for host in (30, 31)]
    assert [each["verdict"] for each in home.api("POST verdicts", rows)] == ["blocked", "open"] * 2
    assert home.is_blocked("roblox.com", 30)
    phone.press("Undo")
    phone.sees("Undone: blocked YouTube")
    assert home.api("GET rules") == []


def test_a_site_is_allowed_for_a_while_and_that_is_undone_later(home, phone):
    phone.open("rules")
    phone.press("Add a rule")
    phone.press("Allow")
    phone.fill({"Website": "https://ads.example.com/offer", "When": "For 15 minutes"})
    phone.submit("Allow")
    assert 800 < home.api("GET rules")[0]["until"] - time.time() <= 900 and not home.is_blocked("ads.example.com")
    phone.open("changes")
    phone.page.get_by_role("button", name="Undo: allowed ads.example.com").first.press("Enter")
    phone.sees("Undone: allowed")
    assert home.is_blocked("ads.example.com")


def test_lists_by_url_show_their_figures_and_their_errors(home, phone):
    phone.open("lists")
    for folder in "one", "two":
        phone.press("Add a list")
        phone.fill({"Link": f"{home.website.url}/{folder}/hosts"})
        if folder == "one":
            phone.press("Add")
            phone.sees("404")
        home.lists[f"/{folder}/hosts"] = f"0.0.0.0 {folder}.example.com\n0.0.0.0 more.{folder}.example.net\n"
        phone.submit("Add")
    assert home.is_blocked("one.example.com") and home.is_blocked("two.example.com")
    del home.lists["/two/hosts"]
    phone.press("Update now")
    phone.sees("cannot be downloaded")
    first = phone.page.locator(".entry", has_text="one/hosts")
    expect(first).to_contain_text("2 rules · 1 kB · updated just now")
    expect(first).to_contain_text(re.compile(r"1 blocked since .*\d\d:\d\d"))
    phone.choose("127.0.0.1 one/hosts")
    phone.button(re.compile("^In use"), "checkbox").press("Space")
    phone.submit("Save")
    assert not home.is_blocked("one.example.com")


def test_local_names_and_aliases_and_what_the_file_sets(home, phone):
    phone.open("names")
    for name, value in ("nas.home.arpa", "192.168.1.5"), ("films.home.arpa", "nas.home.arpa"):
        phone.press("Add a name")
        phone.fill({"Name": name, "Leads to": value})
        phone.submit("Add")
    phone.choose("nas.home.arpa")
    phone.fill({"Leads to": "192.168.1.6"})
    phone.submit("Save")
    assert home.ask("films.home.arpa").answer[-1][0].address == "192.168.1.6"
    phone.choose("films.home.arpa")
    phone.submit("Remove")
    assert not home.ask("films.home.arpa").answer
    phone.sees("set in the file")
    phone.choose("router.home.arpa")
    phone.sees("can be changed only there")
    expect(phone.field("Leads to")).to_be_disabled()


def test_encrypted_upstreams_are_set_and_a_dead_spare_is_not_green(home, phone):
    dead = f"tls://127.0.0.1:{free_port()}"
    with home.encrypted as other:
        phone.open("upstreams")
        phone.press("Forward a domain")
        servers = [other.url("tls"), other.url("https"), other.url("quic"), dead]
        phone.fill({"Domain or network": "corp.example.net", "Servers": "\n".join(servers)})
        phone.page.get_by_text("More settings").press("Enter")
        phone.button(re.compile("^Do not check"), "checkbox").press("Space")
        phone.submit("Save")
        assert home.ask("a.corp.example.net").answer[0][0].address == address_of("a.corp.example.net")
        states = phone.page.locator(".items .entry", has_text="corp.example.net")
        expect(states.filter(has_text=servers[0]).locator(".badge")).to_have_text("answering")
        expect(states.filter(has_text=dead).locator(".badge")).to_have_text("not tried")
        phone.press("Test now")
        phone.sees("Just tested: unreachable")
        expect(states.locator(".badge.good")).to_have_count(3)
    phone.choose("All names")
    phone.press("Quad9")
    expect(phone.field("Servers")).to_have_value(re.compile("^tls://9.9.9.9#"))
    phone.fill({"Servers": home.upstream.url})
    phone.submit("Save")
    expect(phone.page.locator("button.entry", has_text="All names")).to_contain_text(home.upstream.url)
    phone.choose("All names")
    phone.submit("Remove")
    phone.sees("from the root servers down")


def test_a_backup_is_downloaded_and_restored(home, phone, tmp_path):
    home.api("POST block", name="kept.example.com")
    phone.open("backup")
    with phone.page.expect_download() as download:
        phone.press("Download a backup")
    download.value.save_as(tmp_path / "backup")
    home.api("POST undo")
    (tmp_path / "junk").write_text("no backup")
    phone.field("Backup file").set_input_files(tmp_path / "junk")
    phone.press("Restore")
    expect(phone.page.get_by_role("alert")).to_contain_text("backup")
    phone.field("Backup file").set_input_files(tmp_path / "backup")
    phone.press("Restore")
    phone.button("Undo").wait_for()
    assert home.is_blocked("kept.example.com")
