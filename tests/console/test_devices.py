"""The list of devices, and a device's page."""

import os
import re
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from pipeline.clock import DAY_MS, HOUR_MS, MINUTE_MS, now_ms
from pipeline.ingest.fleet import same_keys, telemetry
from tests.support.api import device_path, ok
from tests.support.system import need

MARKUP = "<img src=x onerror=alert(1)>"


def test_an_empty_store_shows_a_curl_that_works(console):
    console.sign_in()
    command = console.page.wait_for_selector("pre").inner_text()
    assert console.key not in command
    environment = os.environ | {"TIDEMARK_API_KEY": console.key, "no_proxy": "*"}
    subprocess.run(command.replace("curl", need("curl"), 1), shell=True, env=environment, check=True)
    console.page.get_by_role("link", name="my-sensor").click()
    expect(console.value("temperature")).to_have_text("21.5")
    console.expect_chart("temperature", 21.5, 21.5)


def test_100_000_devices_are_paged_and_searched_by_the_server(console):
    page, count = console.page, 100_000
    names = pa.array([f"meter-{number:05}" for number in range(count)])
    values = {"numbers": same_keys(["kwh"], pa.array(np.ones(count)))}
    with console.site.producer() as producer:
        producer.send_batch(telemetry(pa.repeat(console.org, count), names, np.full(count, now_ms()), values))
    console.site.drain(240)
    console.sign_in()
    links = page.locator("tbody a")
    expect(page.locator(".heading")).to_contain_text("100,000 devices, 100,000 online")
    expect(links).to_have_text([f"meter-{number:05}" for number in range(50)])
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("Online.*(ago|just now)"))

    console.button("Next").click()
    expect(links.first).to_have_text("meter-00050")
    page.reload()
    expect(page.get_by_text("51–100 of 100,000")).to_be_visible()
    console.button("Previous").click()
    expect(links.first).to_have_text("meter-00000")

    page.get_by_label("Search devices").fill("R-9999")
    expect(links).to_have_text([f"meter-9999{digit}" for digit in range(10)])
    links.last.click()
    expect(console.value("kwh")).to_have_text("1")
    page.go_back()
    expect(links).to_have_count(10)
    page.get_by_label("Search devices").fill("%")
    expect(page.get_by_text("No device matches.")).to_be_visible()


def test_values_move_live_and_keep_their_types(console):
    console.send("pump", {"flow": 4, "code": "007", "open": True, "big": 2**60 + 1, "gps": {"lat": 1.5}})
    console.send("pump", {"firmware": "2.4.1"}, "attributes")
    console.open("device", id="pump")
    expect(console.page.locator(".card .value")).to_have_text(
        [str(2**60 + 1), "007", "4", '{"lat":1.5}', "true"]
    )
    expect(console.panel("Attributes").locator("tbody tr")).to_contain_text(["firmware2.4.1"])

    console.send("pump", {"flow": 4.25, "new": 1})
    expect(console.value("flow")).to_have_text("4.25")
    expect(console.value("new")).to_have_text("1")
    recent = console.panel("Recent events")
    expect(recent.locator("td.end")).to_have_text(["4.25", "4"])
    recent.get_by_role("combobox").select_option("code")
    expect(recent.locator("td.end")).to_have_text(["007"])


def test_a_device_with_many_keys_shows_some_and_finds_the_rest(console):
    console.send("plc", {f"tag{number}": number for number in range(2000)})
    console.open("device", id="plc")
    expect(console.page.get_by_text("18 of 2,000 keys")).to_be_visible()
    console.page.get_by_label("Find a key").fill("tag1999")
    console.card("tag1999").click()
    console.expect_chart("tag1999", 1999, 1999)


def test_each_span_names_its_level_and_keeps_the_extremes(console):
    now, level = now_ms(), console.page.locator(".level")
    ages = {
        1: MINUTE_MS,
        2: 2 * MINUTE_MS,
        30: 5 * HOUR_MS,
        40: 2 * DAY_MS,
        50: 20 * DAY_MS,
        -7: 900 * DAY_MS,
    }
    console.send("pump", [{"ts": now - age, "values": {"flow": flow}} for flow, age in ages.items()])
    console.open("device", id="pump")
    for span, name, low, high in [
        ("15m", "Raw readings", 1, 2),
        ("24h", "Raw readings", 1, 30),
        ("3d", "Minute rollups", 1, 40),
        ("30d", "Hour rollups", 1, 50),
        ("5y", "Day rollups", -7, 50),
    ]:
        console.button(span).click()
        console.expect_chart("flow", low, high)
        expect(level).to_have_text(name)

    console.button("3d").click()
    console.expect_chart("flow", 1, 40)
    box, mouse = console.page.locator(".u-over").bounding_box(), console.page.mouse
    mouse.move(box["x"] + 0.85 * box["width"], box["y"] + 40)
    mouse.down()
    mouse.move(box["x"] + 0.97 * box["width"], box["y"] + 40, steps=4)
    mouse.up()
    console.expect_chart("flow", 30, 30)
    console.page.reload()
    console.expect_chart("flow", 30, 30)
    expect(level).to_have_text("Raw readings")
    header, row = console.download()
    assert (header, row.split(",")[::2]) == ("device,ts,flow", ["pump", "30"])
    console.page.locator(".u-over").dblclick()
    console.expect_chart("flow", 1, 40)


def test_too_many_raw_readings_give_way_to_a_band_that_keeps_a_spike(console):
    start = now_ms() - 50 * MINUTE_MS
    readings = [
        {"ts": start + 200 * at, "values": {"amps": 99 if at == 11_000 else at % 50}} for at in range(12_000)
    ]
    console.send("motor", readings[:6000])
    console.send("motor", readings[6000:])
    console.open("device", id="motor", span="1h")
    console.expect_chart("amps", 0, 99)
    expect(console.page.locator(".level")).to_have_text("Minute rollups")
    # The band is the only paint that lets the page show through over a wide area.
    assert (
        console.page.locator("canvas").evaluate("""(canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((alpha, at) => at % 4 === 3 && alpha === 0x38).length / (data.length / 4);
    }""")
        > 0.1
    )
    assert len(console.download()) == 1 + len(readings)
    console.button("Zoom in").click()
    expect(console.page.locator(".level")).to_have_text("Raw readings")


def test_a_device_that_stopped_long_ago_opens_on_its_last_readings(console):
    console.send(
        "logger", {"ts": (now_ms() // DAY_MS - 400) * DAY_MS + 40 * MINUTE_MS, "values": {"depth": 3}}
    )
    console.open("device", id="logger")
    console.expect_chart("depth", 3, 3)
    console.button("15m").click()
    console.button("Go to the last reading").click()
    console.expect_chart("depth", 3, 3)
    assert len(console.download()) == 2


@pytest.mark.parametrize("name", [MARKUP, "hall/3 \"a\" 'b' #1?x=%2F&50%+ı", ".", "..", "@..", "__proto__"])
def test_any_name_stays_text_and_works_on_every_page(console, name):
    page = console.page
    console.send(name, {name: name}, "attributes")
    console.send(name, {name: 7})
    console.misdate(name, 1)
    ok(console.api.put(device_path(console.org, name), json={"profile": name}))

    console.open("flows")
    page.get_by_label("Profile of a new flow").fill(name)
    console.button("New flow").click()
    expect(console.panel("Editor")).to_contain_text("Not saved yet")
    console.button("Save").click()
    expect(console.panel("Editor")).to_contain_text("Version 1")
    assert name in [flow["name"] for flow in ok(console.api.get(f"/orgs/{console.org}/flows"))["flows"]]

    console.open("organisation")
    expect(console.panel("Keys").locator("code")).to_have_text([name])
    expect(console.panel("Dead letters").get_by_role("link")).to_have_text([name])

    console.open("devices", search=name)
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(console.value(name)).to_have_text("7")
    console.expect_chart(name, 7, 7)
    expect(console.panel("Recent events").locator(".end")).to_have_text([name, "7"])
    expect(console.panel("Attributes").locator("td")).to_contain_text([name, name])
    assert console.download()[1].endswith(",7")
    expect(page.locator("main img")).to_have_count(0)

    console.tab.expect_failed_requests("404")  # A refresh may cross the deletion.
    console.button("Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Delete {name}?")
    console.button("Delete device").click()
    expect(page.get_by_text("Send a first reading")).to_be_visible()


def test_a_page_follows_its_device_out_of_existence_and_back(console):
    console.tab.expect_failed_requests("404")
    console.send("pump", {"old": 1})
    console.open("device", id="pump")
    expect(console.value("old")).to_have_text("1")
    ok(console.api.delete(device_path(console.org, "pump")))
    expect(console.page.locator(".card")).to_have_count(0)
    expect(console.page.get_by_role("alert")).to_contain_text("has no device 'pump'")
    console.send("pump", {"new": 2})
    expect(console.page.locator(".card .key")).to_have_text(["new"])


def test_the_keyboard_alone_reaches_a_chart(console):
    page = console.page
    console.send("pump", {"a": 1, "b": 2, "c": 3})
    console.sign_in()

    def press(target):
        expect(target).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab does not reach {target}")

    press(page.get_by_role("link", name="pump"))
    press(console.card("c"))
    console.expect_chart("c", 3, 3)
    expect(console.card("c")).to_have_attribute("aria-pressed", "true")
    press(console.button("Earlier"))
    expect(console.chart("c")).to_have_accessible_name("Chart of c: no numbers in this range")
    press(console.button("Delete"))
    expect(console.button("Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    expect(console.button("Delete")).to_be_focused()
    ok(console.api.get(device_path(console.org, "pump")))


def test_every_page_fits_a_phone_and_follows_the_theme(console):
    page, long = console.page, "W" * 255
    console.send(long, {long: 1, "text": long})
    console.misdate(long, 1)
    console.send(long, {long: long}, "attributes")
    page.set_viewport_size({"width": 360, "height": 700})
    for name, query, last in [
        ("devices", {}, "tbody"),
        ("device", {"id": long}, ".columns:has([aria-label=Events] td):has([aria-label=Attributes] td)"),
        ("organisation", {}, ".entries"),
        ("flows", {"name": long}, ".editor:enabled"),
    ]:
        console.open(name, **query)
        page.wait_for_selector(last)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 246, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 20, 26)")
