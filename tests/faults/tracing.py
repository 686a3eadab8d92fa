"""How a sabotaged worker keeps a trace, and harms itself at a step when ordered to.

An order is a file in the data folder, named after a step, that holds an action. The first worker to reach
the step takes it.
"""

import json
import os
import signal
import threading
import time
from pathlib import Path

FOLDER = Path(os.environ["TIDEMARK_DATA"])


def trace(event, **details):
    with (FOLDER / "trace").open("a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


def reach(step, **details):
    taken = FOLDER / f"taken-{threading.get_native_id()}"
    try:
        action = (FOLDER / f"{step}.order").replace(taken).read_text()
    except FileNotFoundError:
        return
    trace("struck", step=step, **details)
    if action == "bug":
        raise ZeroDivisionError("a planted bug")
    if action == "SIGTERM":
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.5)  # Lets the worker hear of it while the batch is still in hand.
    else:  # To this thread, which must not take another step before the signal lands.
        signal.pthread_kill(threading.get_ident(), getattr(signal, action))


def around(owner, name):
    def replace(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments, **named: wrapper(original, *arguments, **named))

    return replace
