"""`tidemark demo`, run as a user runs it."""

import signal
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.deployment import eventually
from tests.support.system import plain_environment

# It never ends, as a browser does not.
BROWSER = '#!/bin/sh\necho $$ "$1" > "$0.tmp" && mv "$0.tmp" "$0.opened" && exec sleep 600\n'
ENVIRONMENT = plain_environment()


@pytest.fixture
def demo(browser, tmp_path):
    program, output, opened = tmp_path / "browser", tmp_path / "output", tmp_path / "browser.opened"
    program.write_text(BROWSER)
    program.chmod(0o700)
    with output.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "pipeline", "demo", "--data", tmp_path / "my data", "--port", "0"],
            env=ENVIRONMENT | {"BROWSER": str(program)},
            cwd=tmp_path,
            stdout=file,
            stderr=file,
        )
    try:
        eventually(lambda: process.poll() is not None or opened.exists(), 280)
        assert process.poll() is None, output.read_text()
        yield process, output, opened.read_text().split()[1]
    finally:
        process.terminate()
        process.wait(90)
        if opened.exists():
            psutil.Process(int(opened.read_text().split()[0])).kill()


@pytest.mark.timeout(600)
def test_the_demo_opens_a_full_console_and_its_suggestions_work(demo, tab, tmp_path):
    (process, output, address), page = demo, tab.page
    said, (url, key) = output.read_text(), address.split("/#key=")
    assert f"The console is at {url} " in said
    assert key not in said + (tmp_path / "my data" / "env").read_text()

    page.goto(address)
    expect(page.locator("tbody tr")).to_have_count(24)
    page.get_by_role("link", name="pump-07").click()
    expect(page.get_by_role("region", name="Attributes")).to_contain_text("Harbour")
    for span, level in [("30d", "Hour rollups"), ("3d", "Minute rollups"), ("15m", "Raw readings")]:
        page.get_by_role("button", name=span, exact=True).click()
        expect(page.locator(".level")).to_have_text(level)
        expect(page.locator("figcaption")).to_contain_text(["max", "max"])
    voltage = page.locator(".card", has_text="voltage").locator(".value")
    expect(voltage).not_to_have_text(voltage.inner_text())
    page.get_by_role("link", name="Organisation").click()
    expect(page.get_by_role("region", name="Dead letters")).to_contain_text("timestamp_too_small")
    page.close()

    commands = [line.strip() for line in said.splitlines() if line.startswith("  TIDEMARK_DATA=")]
    assert len(commands) == 6
    for command in commands:
        options = {"env": ENVIRONMENT, "cwd": tmp_path, "text": True, "stdout": subprocess.PIPE}
        with subprocess.Popen(f"exec env {command}", shell=True, **options) as running:
            if " watch " in command:
                assert any("temperature" in line for line in running.stdout)
                running.terminate()
            else:
                running.communicate()
                assert running.returncode == 0, command

    process.send_signal(signal.SIGINT)
    assert process.wait(90) == 0
    assert "Traceback" not in output.read_text()
