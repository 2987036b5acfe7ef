"""Queries and Try: the page shows the server's verdict, and does not work one out for itself."""

import re

import pytest
from playwright.sync_api import expect


def open_row(screen, name):
    screen.open(f"queries?name={name}")
    screen.press(name)
    screen.sees("Now")


@pytest.mark.parametrize(("theirs", "ours", "still"), [("block", "Allow", "blocked"), ("allow", "Block", "allowed")])
def test_a_rule_that_loses_to_a_groups_says_so(home, phone, theirs, ours, still):
    home.api(f"POST {theirs}", name="shop.example.com", group="guests")
    home.ask(name := f"{theirs}.shop.example.com", 130)
    open_row(phone, name)
    phone.fill({"For": "Everyone"})
    phone.press(ours)
    notice = phone.sees(f"{name} is still {still} for the group guests, by your rule to {theirs} shop.example.com")
    expect(notice).to_be_in_viewport()
    phone.fill({"For": "guests"})
    phone.press(ours)
    phone.sees(f"{ours}ed {name} and the names below it for the group guests")
    assert home.is_blocked(name, 130) == (ours == "Block")


def test_an_old_rows_button_follows_the_rule_now_in_force(home, desk):
    home.ask("old.ads.example.com")
    home.api("POST allow", name="ads.example.com")
    open_row(desk, "old.ads.example.com")
    desk.sees("A blocklist had a rule against it")
    desk.sees("By your rule to allow ads.example.com")
    expect(desk.button("Block")).to_be_visible()
    desk.press("Remove your rule")
    desk.press("Allow")
    expect(desk.button("Block")).to_be_focused()
    assert not home.is_blocked("old.ads.example.com")
    desk.page.keyboard.press("Escape")
    expect(desk.page.locator("tbody button:focus")).to_have_text("old.ads.example.com")


def double_click(screen, button, first_is_done):
    """The second click comes when the first has already changed the page."""
    box, mouse = button.bounding_box(), screen.page.mouse
    mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    mouse.down(), mouse.up()
    screen.sees(first_is_done)
    with screen.page.expect_request(re.compile("healthz|api/(allow|block|revert)|api/rules.key")) as first_request:
        mouse.down(click_count=2), mouse.up(click_count=2)
        screen.page.evaluate("fetch('healthz')")
    assert first_request.value.url.endswith("healthz")
    screen.sees(first_is_done)


def test_a_double_click_is_one_action(home, desk):
    home.ask("twice.ads.example.com")
    desk.open("queries?name=twice")
    double_click(desk, desk.button("twice.ads.example.com"), "Now")
    double_click(desk, desk.button("Allow"), "By your rule to allow")
    assert [rule["action"] for rule in home.api("GET rules")] == ["allow"]
    home.api("POST block", name="newer.example.com")
    desk.open("rules")
    double_click(desk, desk.button("Remove the rule to block newer.example.com"), "Removed the rule")
    assert [rule["name"] for rule in home.api("GET rules")] == ["twice.ads.example.com"]


def test_a_device_is_found_by_any_part_of_its_name_and_back_keeps_the_search(home, desk):
    home.ask("laptop.part.example.com", 11), home.ask("other.part.example.com", 110)
    desk.open("queries")
    desk.fill({"Name": "https://part.example.com/?x=1", "Device": "Work-Laptop"})
    rows = desk.page.locator("tbody .name")
    expect(rows).to_have_text(["laptop.part.example.com"])
    assert "laptop.part" in home.server.command("history", "--client", "laptop").stdout
    assert len(home.api("GET history", client="192.168.1.11", name="part")) == 1
    desk.press("Lists", "link")
    desk.sees("Add a list")
    desk.page.go_back()
    expect(desk.field("Device")).to_have_value("Work-Laptop")
    expect(rows).to_have_text(["laptop.part.example.com"])


def test_the_live_list_holds_still_under_the_pointer(home, desk):
    home.ask("first.still.example.com")
    desk.open("queries?name=still")
    desk.button("first.still.example.com").hover()
    box = desk.button("first.still.example.com").bounding_box()
    home.ask("second.still.example.com")
    desk.sees("Show 1 new")
    assert desk.button("first.still.example.com").bounding_box() == box
    desk.page.mouse.move(0, 0)
    desk.sees("second.still.example.com")


def test_on_a_touch_screen_new_rows_wait_and_none_is_lost(home, phone):
    home.ask("first.many.example.com")
    phone.open("queries?name=many")
    phone.sees("first.many.example.com")
    for number in range(120):
        home.ask(f"{number}.many.ads.example.com")
    phone.press("Show 100+ new")
    phone.press("Show older")
    expected = [*(f"{number}.many.ads.example.com" for number in reversed(range(120))), "first.many.example.com"]
    expect(phone.page.locator("tbody .name")).to_have_text(expected)


def test_a_name_is_tried_as_the_rows_device(home, desk):
    home.api("POST groups", {"name": "kids"})
    home.api("POST devices", {"name": "tablet", "addresses": ["192.168.1.20"], "group": "kids"})
    for group, device, shown in ("kids", 20, "tablet"), ("guests", 131, "192.168.1.131"):
        home.api("POST block", name=(name := f"{group}.example.com"), group=group)
        home.ask(name, device)
        open_row(desk, name)
        desk.press("Try this name as this device", "link")
        desk.sees("Blocked by a rule of your own")
        expect(desk.field("As").locator(":checked")).to_have_text(shown)


@pytest.mark.parametrize("pasted", ["ads.example.com?x=1", "ads.example.com#top", "https://ads.example.com:8443/a?b"])
def test_a_pasted_link_is_read_as_its_host(desk, pasted):
    desk.open("try")
    desk.fill({"Name, link or address": pasted})
    desk.press("Try")
    expect(desk.button("ads.example.com. A", "heading")).to_be_visible()


def test_a_real_trace_does_not_wait_for_those_that_were_left(home, desk):
    """There are more of them than a browser has connections."""
    home.api("POST block", name="slow.example.com")
    home.upstream.hold(probes=False)
    try:
        desk.open("try")
        for number in range(7):
            desk.fill({"Name, link or address": f"{number}.slow.example.com"})
            desk.press("Try")
            desk.sees(f"{number}.slow.example.com. A")
            with desk.page.expect_request(re.compile("api/trace")):
                desk.press("Trace anyway")
        desk.fill({"Name, link or address": "www.good.com"})
        desk.press("Try")
        desk.sees("secure")
        assert home.upstream.asked["6.slow.example.com."]  # which it would not be yet, if traces took turns
    finally:
        home.upstream.release()
    for server in "198.51.100.1", "198.51.100.2":  # the root, and com
        expect(desk.page.locator(".trace")).to_contain_text(server)
    desk.sees("www.good.com. A 192.0.2.1")
