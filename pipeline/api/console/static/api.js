// Calls to the public HTTP API. The key travels in a header, never in an address.

import { queryOf } from "./address.js";
import { SECOND } from "./format.js";
import { currentKey } from "./session.js";

const PATIENCE_MS = 30 * SECOND;
export const LOST = "The connection to Tidemark is lost.";

/** The server understood, and said no. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The same call may work later. */
export class Unreachable extends Error {}

/** Relative, so that the console also works under a proxy's prefix. */
export const urlOf = (path) => new URL(`api/v1/${path}`, document.baseURI).href;

/** An integer that a double cannot hold keeps its digits. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context
      ? JSON.rawJSON(context.source)
      : value,
  );
}

/** For a step on the network, whose every failure means that the server is out of reach. */
export function reaching(step) {
  return step.catch(() => Promise.reject(new Unreachable(LOST)));
}

/** The response, once its headers have come. A 401 also fires `signedout` on the window. */
export async function request(path, { method, query = {}, body, type, accept, key = currentKey(), signal } = {}) {
  const headers = { Authorization: `Bearer ${key}`, Accept: accept ?? "application/json" };
  if (body !== undefined) headers["Content-Type"] = type ?? "application/json";
  if (!/^[ -~]+$/.test(key)) throw refusal(401, "an API key has only ASCII letters, digits and signs", key);
  const response = await reaching(
    fetch(urlOf(path) + queryOf(query), { method, headers, body, signal, cache: "no-store" }),
  );
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({})); // A proxy's error page is not JSON.
  if (response.status > 500) throw new Unreachable(error ? `Tidemark cannot answer: ${error.message}.` : LOST);
  throw refusal(response.status, error?.message ?? `the server answered ${response.status}`, key);
}

function refusal(status, message, key) {
  const sentence = message[0].toUpperCase() + message.slice(1);
  if (status === 401 && key === currentKey()) dispatchEvent(new CustomEvent("signedout", { detail: sentence }));
  return new Refusal(status, sentence);
}

/** The answer's JSON. Stored values need `exact`, which is slower. */
export async function call(path, { signal, exact, ...options } = {}) {
  const patience = AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), signal ?? []].flat());
  const text = await reaching((await request(path, { ...options, signal: patience })).text());
  return text ? (exact ? parse : JSON.parse)(text) : null;
}

/** A name as part of a path. A browser drops `.` and `..` however they are escaped, so the API takes `@..`. */
export const segment = (name) => (/^\.\.?$/.test(name) ? `@${name}` : encodeURIComponent(name));

/** `request`, `call` and `url` for the paths under `base`. */
function under(base) {
  return {
    request: (path, options) => request(base + path, options),
    call: (path, options) => call(base + path, options),
    url: (path) => urlOf(base + path),
    device: (id) => under(`${base}/devices/${segment(id)}`),
  };
}

export const orgApi = (org) => under(`orgs/${segment(org)}`);
