// A page's address is `#/page?name=value`. The fragment never reaches the server, and a query holds any id.

export function here() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page, query: new URLSearchParams(query) };
}

/** An array repeats its name; null and undefined are left out. */
export function queryOf(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** In the organisation that is being shown, unless `parameters` name another. */
export function link(page, parameters = {}) {
  return `#/${page}${queryOf({ org: here().query.get("org"), ...parameters })}`;
}

/** Note a page's state in its address, for reloads and for sharing, without leaving the page. */
export function remember(parameters) {
  history.replaceState(null, "", link(here().page, parameters));
}
