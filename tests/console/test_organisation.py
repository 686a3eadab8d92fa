"""An organisation's accounts and flows."""

from playwright.sync_api import expect

from pipeline.clock import DAY_MS, now_ms
from tests.support.api import device_path, ok

DOUBLING = "steps:\n  - filter: flow > 0\n  - set: {double: flow * 2}\n  - save_telemetry\n"


def test_usage_keys_and_dead_letters(console):
    ok(console.api.patch(f"/orgs/{console.org}", json={"max_keys": 2, "monthly_messages": 1000}))
    console.send("pump", {"a": 1, "b": 2, "c": 3})
    console.misdate("pump", now_ms() + DAY_MS, now_ms() + DAY_MS, 1_700_000_000)
    console.open("organisation")

    usage = console.panel("Usage")
    expect(usage.locator("dd")).to_have_text(["1 of 1,000", "2"])
    usage.get_by_text("By day of arrival").click()
    expect(usage.locator("td.end")).to_have_text(["1", "2"])
    console.button("Data points").click()
    expect(usage.get_by_role("img")).to_have_accessible_name("Chart of data points by day")
    expect(console.panel("Keys")).to_contain_text("2 of 2")
    expect(console.panel("Keys")).to_contain_text("The cap is reached")
    letters = console.panel("Dead letters")
    expect(letters.locator("tbody tr")).to_have_text(["future_timestamp2", "timestamp_too_small1"])
    expect(letters.get_by_role("listitem").first).to_contain_text("looks like seconds")


def test_a_flow_is_tried_then_saved_then_restored(console):
    page, editor, trial = console.page, console.panel("Editor"), console.panel("Test run")
    source, root = editor.get_by_role("textbox"), f"/orgs/{console.org}/flows/root"
    console.tab.expect_failed_requests("400")
    console.open("flows")
    default = console.api.get(root).text
    expect(source).to_have_value(default)

    source.fill("steps:\n  - save_telemtry\n")
    console.button("Save").click()
    expect(editor.get_by_role("alert")).to_contain_text("save_telemtry")

    source.fill(DOUBLING)
    for payload, outcome in [
        ("{flow", "The payload is not JSON"),
        ('{"flow": 0}', "Would not be saved"),
        ('{"flow": 4, "id": 9007199254740993}', '{"double":8,"flow":4,"id":9007199254740993}'),
    ]:
        trial.get_by_label("Payload").fill(payload)
        console.button("Run test").click()
        expect(trial.locator(".problem, .results").filter(has_text=outcome)).to_be_visible()
    assert console.api.get(root).text == default

    page.reload()
    expect(source).to_have_value(DOUBLING)
    console.button("Save").click()
    expect(editor).to_contain_text("Version 1")
    console.send("pump", {"flow": 3})
    assert ok(console.api.get(device_path(console.org, "pump") + "/latest"))["double"]["value"] == 6

    source.fill("steps:\n  - drop: [a]\n")
    console.button("Save").click()
    expect(editor.get_by_role("alert")).to_contain_text("this flow stores nothing")
    console.button("Restore default").click()
    console.button("Restore").click()
    expect(source).to_have_value(default)


def test_a_flow_cannot_be_tried_before_it_has_loaded(console):
    console.sign_in()
    console.page.route("**/flows/root", lambda _: None)  # Holds the request until `unroute`.
    with console.page.expect_request("**/flows/root"):
        console.open("flows")
    expect(console.button("Run test")).to_be_disabled()
    console.page.unroute("**/flows/root")
    console.button("Run test").click()
    expect(console.panel("Test run")).to_contain_text("Would be saved")
