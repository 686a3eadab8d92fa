// The stream of live values. It is read with fetch, because EventSource cannot send the key.

import { LOST, parse, reaching, Unreachable } from "./api.js";
import { SECOND } from "./format.js";

// The server speaks at least every 15 s, so a longer silence is a connection that died unannounced.
const SILENCE_MS = 35 * SECOND;

/** Give `take` the latest values, then each batch that moves. It ends only by throwing. */
export async function watch(api, device, signal, take) {
  const silence = new AbortController();
  let timer;
  const listen = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), SILENCE_MS);
  };
  try {
    listen();
    const options = {
      query: { device },
      accept: "text/event-stream",
      signal: AbortSignal.any([signal, silence.signal]),
    };
    const reader = (await api.request("/live", options)).body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ; listen()) {
      const { done, value } = await reaching(reader.read());
      if (done) throw new Unreachable(LOST);
      const events = (rest + value).split("\n\n");
      rest = events.pop();
      // An `error` event is followed by the end, and the next attempt meets its cause.
      take(events.filter((event) => event.startsWith("data:")).map((event) => parse(event.slice("data:".length))));
    }
  } finally {
    clearTimeout(timer);
  }
}
