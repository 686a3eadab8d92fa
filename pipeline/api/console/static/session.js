// The API key. It lasts as long as the tab, unless the person asks to stay signed in.

const NAME = "tidemark.key";

export const currentKey = () => sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);

export function keepKey(key, lasting = false) {
  (lasting ? localStorage : sessionStorage).setItem(NAME, key);
}

export function forgetKey() {
  sessionStorage.removeItem(NAME);
  localStorage.removeItem(NAME);
}

/** `#key=…` signs in, and leaves the address bar at once. */
export function takeKeyFromAddress() {
  if (!location.hash.startsWith("#key=")) return;
  const key = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key");
  history.replaceState(null, "", location.pathname);
  keepKey(key);
}
