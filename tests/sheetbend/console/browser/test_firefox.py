"""Every view and one round of upkeep in Firefox, which Selenium drives through geckodriver."""

import re
import shutil

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException, TimeoutException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.household import ORIGIN
from tests.support.programs import PATIENCE

FRONT = "(//dialog[@open] | //div[@id='app'][not(.//dialog[@open])])"


class Firefox:
    def __init__(self, driver):
        self.driver = driver
        self._until = WebDriverWait(driver, PATIENCE, 0.05, [StaleElementReferenceException]).until

    def open(self, place, text):
        self.driver.get(f"{ORIGIN}#{place}")
        self.sees(text)

    @property
    def text(self):
        return self.driver.find_element("xpath", FRONT).get_property("innerText")

    def sees(self, text):
        try:
            self._until(lambda _: re.search(text, self.text))
        except TimeoutException:
            pytest.fail(f"{text!r} is not in {self.text!r}")

    def find(self, path):
        return self._until(lambda driver: driver.find_element("xpath", FRONT + path), path)

    def press(self, name):
        self.find(f"//button[normalize-space() = '{name}']").send_keys(Keys.ENTER)

    def type(self, label, text):
        self.find(f"//label[span = '{label}']/*[2]").send_keys(text)


@pytest.fixture(scope="module")
def firefox(household):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr")
    options.accept_insecure_certs = True
    options.add_argument("--headless")
    options.set_preference("network.manage-offline-status", False)  # there is only loopback here
    with webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"))) as driver:
        page = Firefox(driver)
        page.open(f"token={household.token}", "Top names")
        driver.execute_script("""
            window.faults = [];
            for (const name of ["error", "unhandledrejection", "securitypolicyviolation"])
              addEventListener(name, event => faults.push(String(event.message ?? event.reason ?? event.blockedURI)));
        """)
        yield page
        assert driver.execute_script("return faults") == []


def test_every_view_shows(home, firefox):
    home.ask("www.example.com", 11)
    views = {
        "queries": "work-laptop.lan",
        "try?name=www.good.com": r"(?s)secure.*198\.51\.100\.1",
        "devices": "Not named yet",
        "groups": "192.168.1.128/25",
        "rules": "no rules yet",
        "lists": "1 rule",
        "connect": r"DNS server\s+Copy\s+192\.168\.1\.2",
        "names": "router.home.arpa",
        "upstreams": "Test now",
        "sessions": "Open now",
        "changes": "Nothing has been changed",
        "backup": "Restore a backup",
        "overview": "a minute",
    }
    for view, text in views.items():
        firefox.open(view, text)
    assert len(firefox.driver.find_elements("css selector", "canvas")) == 4


def test_a_list_by_url_blocks_and_a_double_click_allows_once(home, firefox):
    home.lists["/list"] = "listed.example.com\n"
    firefox.open("lists", "Add a list")
    firefox.press("Add a list")
    firefox.type("Link", f"{home.website.url}/list")
    firefox.type("Link", Keys.ENTER)
    firefox.sees("Added the list")
    assert home.is_blocked("listed.example.com")
    firefox.open("queries?name=listed", "blocked")
    firefox.press("listed.example.com")
    firefox.sees("By the list 127.0.0.1 list")
    ActionChains(firefox.driver, duration=0).double_click(
        firefox.find("//button[normalize-space() = 'Allow']")
    ).perform()
    firefox.sees("By your rule to allow")
    assert not home.is_blocked("listed.example.com")
    firefox.press("Undo")
    firefox.sees("Undone: allowed")
    assert home.is_blocked("listed.example.com")


def test_an_encrypted_upstream_is_added_and_tested(home, firefox):
    with home.encrypted as other:
        firefox.open("upstreams", "Test now")
        firefox.press("Forward a domain")
        firefox.type("Domain or network", "corp.example.net")
        firefox.type("Servers", other.url("tls"))
        firefox.press("Save")
        firefox.sees(r"Not asked yet · for corp\.example\.net")
        firefox.press("Test now")
        firefox.sees(r"Just tested · [\d.]+ m?s · for corp\.example\.net\s+answering")
