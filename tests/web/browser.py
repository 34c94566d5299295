"""Headless Chromium. See setup-full.sh."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver

from tests.cli.driver import until

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program and driver, "run tests/web/setup-full.sh as root first"
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in _FLAGS + ("--no-sandbox",) * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def dress(browser, scheme="light", width=1280, height=800, scale=1):
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    screen = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)


def texts(browser, selector):
    """Read in one go, since the page draws itself anew every few seconds."""
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
    return browser.execute_script(script, selector)


def click(browser, selector):
    [target, *_] = until(lambda: browser.find_elements("css selector", selector))
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", target)
    target.click()


def shows(browser, selector, expected):
    """Wait until the elements have these texts or, for a string, until one of them contains it."""

    def holds():
        found = texts(browser, selector)
        return any(expected in each for each in found) if isinstance(expected, str) else found == expected

    try:
        until(holds)
    except AssertionError:
        raise AssertionError(f"{selector} has {texts(browser, selector)}, and not {expected!r}") from None


@contextmanager
def page(broker):
    """Run `broker web`, and give its address."""
    with broker.start("web") as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
        assert process.communicate() == ("", "")
    assert process.returncode == 0
