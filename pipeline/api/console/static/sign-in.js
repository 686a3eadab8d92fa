// Asks for an API key, and keeps it once the server has taken it.

import { call } from "./api.js";
import { action } from "./connection.js";
import { field, h, problemLine, write } from "./dom.js";
import { keepKey } from "./session.js";

export function brand(tag) {
  return h(`${tag}.brand`, {}, h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 }), "Tidemark");
}

export function signInPage(reason, done) {
  document.title = "Sign in · Tidemark";
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const lasting = h("input", { type: "checkbox" });
  const problem = problemLine();
  write(problem, reason ?? "");

  const onsubmit = action(problem, async () => {
    const key = input.value.trim();
    await call("orgs", { key });
    keepKey(key, lasting.checked);
    done();
  });

  return h(
    "form.panel.stack.sign-in",
    { onsubmit },
    brand("h1"),
    h("input", { hidden: true, autocomplete: "username", value: "tidemark" }), // For password managers.
    field("API key", input),
    h("label.tools", {}, lasting, "Stay signed in on this browser"),
    problem,
    h("button.solid", {}, "Sign in"),
    h(
      "p.note",
      {},
      "On the local stack, the admin’s key is ",
      h("code", {}, "TIDEMARK_API_KEY"),
      " in the credentials file that it names when it starts.",
    ),
  );
}
