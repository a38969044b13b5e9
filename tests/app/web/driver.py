"""The workbench as a test sees it."""

from urllib.parse import urlencode

import numpy as np
from playwright.sync_api import expect

KEY = "browser-key"
TRACES = """figure => figure.querySelector(".plot").data.map(
    trace => trace.z ? trace.z.map(row => [...row]) : [...trace.y])"""


class Driver:
    """`faults` gathers script errors, dialogs that a name opened, and requests to other hosts."""

    def __init__(self, browser, url, **options):
        self.url = url
        self.faults = []
        self.visits = 0
        permissions = ["clipboard-read", "clipboard-write"]
        self.page = page = browser.new_context(permissions=permissions, **options).new_page()
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", self._dialog)
        page.on("console", lambda line: "Content Security" in line.text and self._fault(line.text))
        page.on("request", lambda sent: url in sent.url or self._fault(sent.url))

    def enter_key(self, key):
        self.page.get_by_label("API key", exact=True).fill(key)
        self.page.keyboard.press("Enter")

    def open(self, model):
        """Start afresh on `model`, without loading the page again."""
        self.visits += 1
        self.page.evaluate(
            """hash => new Promise(done => {
                addEventListener("hashchange", () => done(), {once: true});
                location.hash = hash;
            })""",
            urlencode({"model": model, "visit": self.visits}),
        )
        return self.settle()

    def settle(self):
        expect(self.page.locator("#verdict-title")).not_to_have_text("Predicting…")
        expect(self.page.locator("#bench")).to_have_attribute("aria-busy", "false")
        return self.page

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def answered(self):
        """Wraps an action, and waits for the prediction that follows it to arrive."""
        return self.page.expect_response(lambda response: "/predict" in response.url)

    def type(self, label, value):
        with self.answered():
            self.page.get_by_label(label, exact=True).fill(str(value))
            self.page.keyboard.press("Tab")
        self.settle()

    def upload(self, path):
        with self.answered():
            self.page.locator("#upload-file").set_input_files(path)
        self.settle()

    def captions(self):
        return self.page.locator("figcaption").all_text_contents()

    def drawn(self, role):
        """The values in a plot, as Plotly holds them. A heat map comes back as [across, up]."""
        return np.array(self.page.locator(f"figure.{role}").first.evaluate(TRACES)[0]).T

    def _dialog(self, dialog):
        if dialog.type != "confirm":
            self._fault(dialog.message)
        dialog.accept()

    def _fault(self, text):
        if not text.startswith(("data:", "blob:")):
            self.faults.append(text)
