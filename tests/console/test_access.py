"""Signing in, what each key may do, and losing the server."""

import signal

import httpx
from playwright.sync_api import expect

from tests.support.api import new_key, ok


def test_signing_in_and_out(console):
    page, key = console.page, new_key(console.api, console.org, "manage")
    console.tab.expect_failed_requests("401|403")
    page.goto(f"{console.url}/#/flows")
    expect(page.get_by_label("API key")).to_be_focused()

    def enter(text):
        page.get_by_label("API key").fill(text)
        page.keyboard.press("Enter")

    for wrong, why in [
        ("nonsense", "unknown or revoked"),
        ("anahtarım", "only ASCII"),
        (new_key(console.api, console.org, "write"), "scope is `write`"),
    ]:
        enter(wrong)
        expect(page.get_by_role("alert")).to_contain_text(why)
    enter(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("Flows")
    page.reload()
    console.button("Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0

    page.get_by_label("Stay signed in").check()
    enter(key)
    expect(console.button("Sign out")).to_be_visible()
    other = page.context.new_page()
    other.goto(console.url)
    expect(other.get_by_role("heading", level=1)).to_have_text("Devices")


def test_the_key_stays_out_of_addresses_and_logs_and_revoking_it_signs_out(console):
    console.send("pump", {"flow": 4})
    console.sign_in()
    assert console.key not in console.page.url
    console.page.get_by_role("link", name="pump").click()
    console.expect_chart("flow", 4, 4)
    assert all(url.startswith(console.url) and console.key not in url for url in console.tab.requested)
    assert console.key not in console.site.server.log

    console.tab.expect_failed_requests("401")
    (held,) = ok(console.api.get(f"/orgs/{console.org}/api-keys"))["api_keys"]
    ok(console.api.delete(f"/orgs/{console.org}/api-keys/{held['id']}"))
    expect(console.page.get_by_role("alert")).to_have_text("The API key is unknown or revoked")
    expect(console.page.get_by_label("API key")).to_be_visible()


def test_a_read_key_is_offered_no_changes(console):
    console.send("pump", {"flow": 4})
    console.sign_in("read")
    console.open("device", id="pump")
    expect(console.value("flow")).to_have_text("4")
    expect(console.button("Delete")).to_be_hidden()
    console.open("flows")
    console.button("Run test").click()
    expect(console.panel("Test run")).to_contain_text("Would be saved")
    expect(console.button("Save")).to_be_hidden()
    console.open("devices", org="default")
    expect(console.page.locator("main")).to_contain_text("This key sees no organisation named default")


def test_the_admin_moves_between_organisations(console):
    console.send("pump", {"flow": 4})
    console.page.goto(f"{console.url}/#key={console.site.variables['api_key']}")
    console.page.get_by_role("combobox", name="Organisation").select_option(console.org)
    console.page.get_by_role("link", name="pump").click()
    expect(console.value("flow")).to_have_text("4")


def test_a_lost_connection_shows_and_mends(console):
    site, page = console.site, console.page
    server = site.start_api()
    console.url = server.url
    console.send("pump", {"flow": 4})
    console.open("device", id="pump")
    expect(console.value("flow")).to_have_text("4")

    console.tab.expect_failed_requests("net::ERR_")
    server.stop(signal.SIGKILL)
    expect(page.locator("#connection")).to_contain_text("The connection to Tidemark is lost")
    expect(console.value("flow")).to_have_text("4")
    console.send("pump", {"flow": 5})

    port = httpx.URL(server.url).port
    site.start(["-m", "pipeline", "serve", "--port", str(port)], port)
    expect(console.value("flow")).to_have_text("5")
    console.expect_chart("flow", 4, 5)
    expect(page.locator("#connection")).to_be_empty()


def test_the_policy_refuses_inline_script_and_markup(console):
    policy = httpx.get(console.url, trust_env=False).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    page = console.page.context.new_page()
    page.goto(console.url)
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.message } }"
    assert "TrustedHTML" in page.evaluate(attempt)
    assert httpx.get(f"{console.url}/console/..%2Fserving.py", trust_env=False).status_code == 404
