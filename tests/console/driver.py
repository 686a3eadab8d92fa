"""The console as a person uses it, and the data that it is to show."""

import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.support.api import device_path, new_key, new_org, ok

PATIENCE_MS = 40_000

_REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => console.error(`CSP: ${event.violatedDirective}`))
"""


class Tab:
    def __init__(self, page):
        self.page, self.requested, self._errors, self._expected = page, [], [], []
        page.set_default_timeout(PATIENCE_MS)
        page.add_init_script(_REPORT_VIOLATIONS)
        page.on("console", lambda message: message.type == "error" and self._errors.append(message.text))
        page.on("pageerror", lambda error: self._errors.append(error.stack or error.message))
        page.on("request", lambda request: self.requested.append(request.url))

    def expect_failed_requests(self, pattern):
        """Chromium logs each request that fails, also when the page deals with it."""
        self._expected.append(re.compile(f"Failed to load resource: .*({pattern})"))

    def complaints(self):
        return [error for error in self._errors if not any(known.match(error) for known in self._expected)]


class Console:
    def __init__(self, tab, site):
        self.tab, self.page, self.site, self.api = tab, tab.page, site, site.api
        self.url, self.org = site.server.url, new_org(site.api)

    def sign_in(self, scope="manage"):
        self.key = new_key(self.api, self.org, scope)
        self.page.goto(f"{self.url}/#key={self.key}")
        expect(self.page.get_by_role("heading", level=1)).to_have_text("Devices")

    def open(self, page, **query):
        if self.page.url == "about:blank":
            self.sign_in()
        self.page.goto(f"{self.url}/#/{page}?{urlencode(query, doseq=True)}")

    def send(self, device, payload, kind="telemetry"):
        """Returns once it is committed."""
        return ok(self.api.post(f"{device_path(self.org, device)}/{kind}?wait=true", json=payload))

    def misdate(self, device, *timestamps):
        """Make dead letters. They go through Kafka, since the gateway would refuse them."""
        self.site.send([(device, ts, {"lost": 1}) for ts in timestamps], self.org)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def panel(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def card(self, key):
        return self.page.locator(".card").filter(has=self.page.get_by_text(key, exact=True))

    def value(self, key):
        return self.card(key).locator(".value")

    def chart(self, key):
        return self.page.get_by_role("img", name=f"Chart of {key}:")

    def expect_chart(self, key, low, high):
        expect(self.chart(key)).to_have_accessible_name(f"Chart of {key}: min {low} · max {high}")

    def download(self):
        with self.page.expect_download() as started:
            self.button("Download CSV").click()
        return started.value.path().read_text().splitlines()
