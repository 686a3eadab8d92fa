// Chooses the page for the address, and gives it the API and a signal that aborts when it is left.

import { here, link } from "./address.js";
import { call, orgApi } from "./api.js";
import { keepFresh } from "./connection.js";
import { devicePage } from "./device/page.js";
import { devicesPage } from "./devices.js";
import { button, empty, fill, h, heading, problemLine } from "./dom.js";
import { flowsPage } from "./flows/page.js";
import { organisationPage } from "./organisation/page.js";
import { currentKey, forgetKey, takeKeyFromAddress } from "./session.js";
import { brand, signInPage } from "./sign-in.js";

const PAGES = new Map([
  ["devices", devicesPage],
  ["device", devicePage],
  ["organisation", organisationPage],
  ["flows", flowsPage],
]);
const TABS = { devices: "Devices", organisation: "Organisation", flows: "Flows" };

const [bar, main] = [document.getElementById("bar"), document.querySelector("main")];
let visit = new AbortController();

function navigation(page, org, orgs) {
  const current = page === "device" ? "devices" : page;
  const tabs = Object.entries(TABS).map(([name, label]) =>
    h("a", { href: link(name), "aria-current": name === current && "page" }, label),
  );
  const choice = h(
    "select",
    { "aria-label": "Organisation", onchange: () => location.assign(link(current, { org: choice.value })) },
    orgs.map(({ id }) => h("option", { selected: id === org }, id)),
  );
  const where = orgs.length > 1 ? choice : h("span.org.muted", { title: "Organisation" }, orgs[0].id);
  return [
    brand("span"),
    h("nav", {}, tabs),
    h(
      "div.tools",
      {},
      where,
      button("Sign out", () => signOut()),
    ),
  ];
}

function show(reason) {
  takeKeyFromAddress();
  visit.abort();
  visit = new AbortController();
  const leaving = visit.signal;
  if (!currentKey()) {
    fill(bar);
    fill(main, signInPage(reason, show)).querySelector("[type=password]").focus();
    return;
  }
  const problem = problemLine();
  fill(main, problem);
  keepFresh(leaving, problem, async (signal) => {
    const [me, { orgs }] = await Promise.all([call("me", { signal }), call("orgs", { signal })]);
    const { page: named, query } = here();
    const [page, id] = [named || "devices", query.get("org") ?? me.org ?? "default"];
    const org = orgs.find((each) => each.id === id);
    fill(bar, navigation(page, id, orgs));
    if (org && PAGES.has(page)) {
      fill(main, PAGES.get(page)({ api: orgApi(id), org, query, leaving, manages: me.scope !== "read" }));
    } else {
      const what = org ? "The console has no such page." : `This key sees no organisation named ${id}.`;
      fill(main, heading("Not found"), empty(what, " ", h("a", { href: "#/devices" }, "Go to the devices")));
    }
    main.focus({ preventScroll: true });
  });
}

function signOut(reason) {
  forgetKey();
  show(reason);
}

addEventListener("hashchange", () => show());
addEventListener("signedout", ({ detail }) => signOut(detail));
show();
