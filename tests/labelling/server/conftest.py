import json
import shutil
import sqlite3
import threading
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import groupby
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from alenv.cli.session_options import SessionOptions
from alenv.labelling.server.hosting import ServerSettings, open_server

TIMEOUT_SECONDS = 120
WAIT_SCRIPT = """([selector, attribute, timeout]) => new Promise((resolve, reject) => {
    const check = () => {
        const element = document.querySelector(selector);
        if (element) resolve(element.getAttribute(attribute));
    };
    const options = {subtree: true, childList: true, attributes: true};
    new MutationObserver(check).observe(document, options);
    setTimeout(reject, timeout, new Error(`No element matches ${selector}`));
    check();
})"""
# The page polls every two seconds. A test of live updates adds "&fast" to the URL.
FAST_TIMER_SCRIPT = """const setTimer = setTimeout;
if (location.search.endsWith("&fast")) globalThis.setTimeout = (callback, delay, ...rest) =>
    setTimer(callback, delay <= 2000 ? delay / 4 : delay, ...rest);"""
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


class ApiClient:
    def __init__(self, url, service=None, stop=None):
        self.url, self.service, self.stop, parts = url, service, stop, urlsplit(url)
        self.host, self.token = parts.netloc, parts.query.removeprefix("token=")

    def request(self, path, body=None, headers=None):
        with closing(HTTPConnection(self.host, timeout=TIMEOUT_SECONDS)) as connection:
            headers = {"content-type": "application/json", **(headers or {})}
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers

    def get(self, route, status_code=200, body=None, **query):
        query = urlencode({"name": "a", "token": self.token, **query})
        actual_code, text, _ = self.request(f"/api/{route}?{query}", body)
        assert actual_code == status_code, text
        return text if route.endswith(".csv") else json.loads(text)

    def post(self, route, name="a", status_code=200, **body):
        return self.get(route, status_code, json.dumps({"name": name, **body}))

    def get_report(self, route, **query):
        """Poll until the report for the current labels is ready."""
        version, deadline = self.get("status")["status"]["version"], time.time() + TIMEOUT_SECONDS
        while time.time() < deadline:
            report = self.get(route, **query)
            if not report.get("is_pending") and report.get("version", version) == version:
                return report
        raise TimeoutError(route)

    def get_node(self, name="a"):
        question = self.get("question", name=name)["question"]
        return question and question["node"]

    def answer(self, name, node, *label, **options):
        return self.post("answer", name, node=node, label=label, **options)

    def step_history(self, direction, name="a"):
        change_id = self.get("status", name=name)["status"][direction]["id"]
        return self.post(f"history/{direction}", name, change_id=change_id)


@pytest.fixture
def connect():
    return ApiClient


@pytest.fixture
def read_labels(read_rows):
    return lambda: {row["node"]: row["label"] for row in read_rows("l.csv")}


@pytest.fixture
def shop(true_labels):
    """A database of 24 tracks on 8 albums by 4 artists, with invoices that say nothing."""
    with closing(sqlite3.connect("shop.sqlite")) as database, database:
        database.executescript(
            "CREATE TABLE Artist (id INTEGER PRIMARY KEY, name TEXT);"
            "CREATE TABLE Album (id INTEGER PRIMARY KEY, title TEXT, artist REFERENCES Artist);"
            "CREATE TABLE Track (id INTEGER PRIMARY KEY, name TEXT, album REFERENCES Album);"
            "CREATE TABLE Bill (id INTEGER PRIMARY KEY, total REAL, track REFERENCES Track);"
        )
        tables = {
            "Artist": [(i, f"Band {'wxyz'[i]}") for i in range(4)],
            "Album": [(i, f"Record {'abcdéfgh'[i]}", i // 2) for i in range(8)],
            "Track": [(i, f"Song {i}", i // 3) for i in range(24)],
            "Bill": [(i, i / 4, i // 2) for i in range(48)],
        }
        for name, rows in tables.items():
            database.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * len(rows[0]))})", rows
            )
    return {"graph": "shop.sqlite", "graph_options": {"target": "Track"}}


@pytest.fixture
def serve(true_labels):
    """Serve a session from a thread of this process. Its answers go to l.csv."""
    with ExitStack() as servers:

        def start_server(graph="library", other_files=(), classes="", settings=(), **options):
            stack = servers.enter_context(ExitStack())
            paths = [Path(name) for name in ("l.csv", *other_files)]
            options = SessionOptions(**{"graph_options": {}, **options})
            session = options.create_session(graph, paths, "default", classes, writable=True)
            server = stack.enter_context(open_server(session, ServerSettings(**dict(settings))))
            thread = threading.Thread(target=server.run)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server.web_server, "should_exit", True)
            return ApiClient(server.url, server.service, stack.close)

        yield start_server


class AnnotatorPage:
    """A Playwright page with the steps that most tests share."""

    def __init__(self, page):
        self._page = page

    def __getattr__(self, name):
        return getattr(self._page, name)

    def start(self, url, name="a"):
        self.goto(url)
        self.keyboard.insert_text(name)
        self.keyboard.press("Enter")
        return self.get_node()

    def wait_for_element(self, selector, attribute="id"):
        """Return an attribute of the first match. A locator costs several times the CPU."""
        return self.evaluate(WAIT_SCRIPT, [selector, attribute, 1000 * TIMEOUT_SECONDS])

    def get_node(self):
        return self.wait_for_element("body:not([aria-busy]) .node", "data-node")

    def wait_until_saved(self):
        self.wait_for_element("body:not([aria-busy])")

    def press_keys(self, *keys):
        for is_character, group in groupby(keys, lambda key: len(key) == 1):
            if is_character:
                self.keyboard.type("".join(group))
            else:
                for key in group:
                    self.keyboard.press(key)
        self.wait_until_saved()

    def click_button(self, name, exact=True):
        self.get_by_role("button", name=name, exact=exact).click()
        self.wait_until_saved()

    def open_view(self, name, selector):
        self.get_by_role("link", name=name).click()
        self.wait_for_element(selector)


@pytest.fixture(scope="module")
def browser_tab():
    """One tab for all tests, since starting a renderer costs more than most of them."""
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        # Kiosk mode spares the rendering of the browser's interface.
        arguments = ["--disable-gpu", "--kiosk"]
        browser = playwright.chromium.launch(executable_path=executable, args=arguments)
        tab, errors = browser.new_page(ignore_https_errors=True), []
        tab.add_init_script(FAST_TIMER_SCRIPT)
        tab.set_default_timeout(1000 * TIMEOUT_SECONDS)
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda entry: "Policy" in entry.text and errors.append(entry.text))
        yield tab, errors


@pytest.fixture
def page(browser_tab, serve):
    """A page that must raise no error and break no rule of its content security policy."""
    tab, errors = browser_tab
    errors.clear()
    tab.set_viewport_size({"width": 900, "height": 500})
    yield AnnotatorPage(tab)
    tab.evaluate("localStorage.clear(), sessionStorage.clear()")
    assert errors == []
