// The list of devices. The server searches and pages, so the page holds fifty whatever the fleet's size.

import { link, remember } from "./address.js";
import { keepFresh } from "./connection.js";
import { button, empty, h, heading, problemLine, refill, table, write } from "./dom.js";
import { age, count, plural, presence, SECOND } from "./format.js";

const PAGE_SIZE = 50;
const TYPING_MS = 150;

function row({ id, online, last_seen, profile }) {
  return [h("a", { href: link("device", { id }) }, id), presence(online), profile ?? "–", age(last_seen)];
}

function welcome(api) {
  const command = [
    `curl '${api.device("my-sensor").url("/telemetry")}'`,
    '-H "Authorization: Bearer $TIDEMARK_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d '{"temperature": 21.5}'`,
  ].join(" \\\n  ");
  const pre = h("pre", {}, command);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(pre);
    await navigator.clipboard?.writeText(command).then(
      () => write(copy, "Copied"),
      () => {},
    ); // Else it is selected.
  });
  return h(
    "section.panel.stack.welcome",
    { hidden: true },
    h("h2", {}, "Send a first reading"),
    h(
      "p.muted",
      {},
      "A device exists from its first message. Put your key in ",
      h("code", {}, "TIDEMARK_API_KEY"),
      " and run this, and the device will appear here.",
    ),
    pre,
    copy,
  );
}

export function devicesPage({ api, query, leaving }) {
  const cursors = query.getAll("after"); // One for each page before this one.
  let next, typing;

  const search = h("input", {
    type: "search",
    value: query.get("search"),
    maxlength: 255,
    placeholder: "Search by id",
    "aria-label": "Search devices",
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => leaving.aborted || turn(() => cursors.splice(0)), TYPING_MS);
    },
  });
  const [summary, place, problem] = [h("span.muted"), h("span.note"), problemLine()];
  const list = h("div.panel.devices", { hidden: true });
  const earlier = button("Previous", () => cursors.length && turn(() => cursors.pop()));
  const later = button("Next", () => next && turn(() => cursors.push(next)));
  const pager = h("div.tools.apart", { hidden: true }, place, h("div.tools", {}, earlier, later));
  const first = welcome(api);

  function turn(change) {
    change();
    next = null;
    remember({ search: search.value || null, after: cursors });
    scrollTo(0, 0);
    reload();
  }

  const reload = keepFresh(leaving, problem, async (signal) => {
    const [wanted, before] = [search.value, cursors.length * PAGE_SIZE];
    const page = await api.call("/devices", {
      query: { search: wanted, limit: PAGE_SIZE, cursor: cursors.at(-1) },
      signal,
    });
    const none = !page.total && !wanted;
    next = page.next;
    [first.hidden, list.hidden, search.hidden, pager.hidden] = [!none, none, none, !next && !before];
    [earlier.ariaDisabled, later.ariaDisabled] = [String(!before), String(!next)];
    write(summary, none ? "" : `${plural(page.total, "device")}, ${count(page.online)} online`);
    write(place, `${count(before + 1)}–${count(before + page.devices.length)} of ${count(page.total)}`);
    const columns = [["Device"], ["State", "tight"], ["Profile", "wide muted"], ["Last seen", "end tight muted"]];
    refill(list, page.devices.length ? table(columns, page.devices.map(row)) : empty("No device matches."));
    return (none ? 1 : 5) * SECOND;
  });

  return [heading("Devices", summary, h("div.tools", {}, search)), problem, first, list, pager];
}
