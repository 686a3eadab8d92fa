import signal
import subprocess
import sys

import psutil
import pytest

from pipeline.errors import Unavailable
from pipeline.local.process import LOG_BYTES, Process
from pipeline.local.supervisor import supervising
from tests.local.processes import gone
from tests.support.deployment import eventually

PARENT = """
import pathlib, sys, time
from pipeline.local.process import Process
child = Process("child", ["sh", "-c", "sleep 60 & echo up; wait"], pathlib.Path(sys.argv[1]))
child.ready_text = "up"
child.restart()
print(child.pid, flush=True)
time.sleep(60)
"""


def shell(script, tmp_path):
    process = Process("it", ["sh", "-c", script], tmp_path / "it.log")
    process.ready_text = "up"
    return process


@pytest.mark.parametrize("frozen", [False, True])
def test_children_and_theirs_die_with_a_killed_parent(tmp_path, frozen):
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path / "log"], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        family = psutil.Process(parent.pid).children(recursive=True)
        if frozen:
            child.send_signal(signal.SIGSTOP)
        parent.kill()
    assert len(family) == 3
    eventually(lambda: all(map(gone, family)), seconds=10)


def test_stop_kills_what_ignores_it(tmp_path):
    with shell("trap '' TERM; echo up; sleep 60", tmp_path) as process:
        process.stop(grace_seconds=0.2)
        assert process.wait() == -signal.SIGKILL


def test_early_end_is_told_with_its_last_words(tmp_path):
    with pytest.raises(Unavailable, match="it exited with status 3: no room"):
        shell("echo no room; exit 3", tmp_path).restart()


def test_log_is_bounded_and_keeps_the_end(tmp_path):
    shell(f"yes {'x' * 999} | head -n {3 * LOG_BYTES // 1000}; echo 100%s", tmp_path).run()
    assert sum(log.stat().st_size for log in tmp_path.iterdir()) <= 2 * LOG_BYTES
    assert (tmp_path / "it.log").read_text().endswith("100%s\n")


def test_supervisor_backs_off_until_the_process_stays_up(tmp_path):
    mended, lines = tmp_path / "mended", []
    process = shell(f"test -e {mended} || exit 1; echo up; exec sleep 60", tmp_path)
    process.start()
    with supervising([process], lines.append):
        eventually(lambda: len(lines) == 2)
        mended.touch()
        eventually(process.is_ready)
    process.stop()
    assert [line.split("; ")[-1] for line in lines[:2]] == ["restarting it in 0.5 s", "restarting it in 1 s"]
