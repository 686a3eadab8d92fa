// Keeps a page's data fresh, and says so when it cannot.

import { Refusal, Unreachable } from "./api.js";
import { write } from "./dom.js";
import { SECOND } from "./format.js";

const RETRY_MS = 2 * SECOND;
const troubles = new Map();

function note(task, trouble) {
  if (trouble) troubles.set(task, trouble);
  else troubles.delete(task);
  const [first] = troubles.values();
  write(document.getElementById("connection"), first ? `${first} What you see may be out of date. Trying again…` : "");
}

function pause(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, ms);
    signal.addEventListener("abort", done);
  });
}

/**
 * Run `load(signal, connected)` now, and again whenever the milliseconds that it returns have passed, until
 * `leaving` aborts or `load` returns nothing. An unreachable server is tried again; a refusal is written to
 * `problem`. A `load` that lasts, such as a stream, calls `connected` once it is through.
 *
 * Returns a function that abandons the present run and starts another. A hidden tab rests, because a browser
 * has only six connections to a server for all its tabs.
 */
export function keepFresh(leaving, problem, load) {
  let running = new AbortController();

  async function run(signal) {
    const connected = () => {
      note(load, null);
      write(problem, "");
    };
    while (!signal.aborted) {
      let waitMs = RETRY_MS;
      try {
        waitMs = await load(signal, connected);
        connected();
        if (waitMs === undefined) return document.removeEventListener("visibilitychange", restart);
      } catch (error) {
        if (signal.aborted) return;
        if (error instanceof Unreachable) note(load, error.message);
        else if (error instanceof Refusal) {
          note(load, null);
          write(problem, error.message);
          waitMs = 5 * RETRY_MS;
        } else throw error;
      }
      await pause(waitMs, signal);
    }
  }

  function restart() {
    running.abort();
    running = new AbortController();
    if (leaving.aborted) note(load, null);
    else if (!document.hidden) run(running.signal);
  }

  leaving.addEventListener("abort", restart);
  document.addEventListener("visibilitychange", restart, { signal: leaving });
  restart();
  return restart;
}

/** An event handler that runs `work` once at a time, and writes its failure to `problem`. */
export function action(problem, work) {
  return async (event) => {
    event.preventDefault();
    const control = event.submitter ?? event.currentTarget;
    if (control.ariaDisabled) return;
    control.ariaDisabled = "true"; // Unlike `disabled`, it keeps the keyboard's place.
    write(problem, "");
    try {
      await work();
    } catch (error) {
      if (!(error instanceof Refusal || error instanceof Unreachable)) throw error;
      write(problem, error.message);
    } finally {
      control.ariaDisabled = null;
    }
  };
}
