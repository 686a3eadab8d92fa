// Elements are built from nodes and text. Nothing in the console parses markup, so data stays text.

/** `h("p.muted", {title: "…", onclick}, children)`. Attributes and children that are null or false are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Leaves equal text alone, so that a selection survives a refresh. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** `fill` that changes nothing if nothing differs, and keeps the keyboard on the link that had it. */
export function refill(element, ...children) {
  const fresh = fill(element.cloneNode(), children);
  if (fresh.isEqualNode(element)) return;
  const focused = element.contains(document.activeElement) && document.activeElement.href;
  fill(element, [...fresh.childNodes]);
  if (focused) [...element.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export function field(label, control) {
  return h("label.field", {}, h("span", {}, label), control);
}

export function panel(title, tools, ...children) {
  return h("section.panel", { "aria-label": title }, h("header", {}, h("h2", {}, title), tools), children);
}

export function heading(title, ...beside) {
  document.title = `${title} · Tidemark`;
  return h("div.heading", {}, h("h1", {}, title), beside);
}

/** One entry of a `dl.figures`. */
export const figure = (title, text) => h("div", {}, h("dt", {}, title), h("dd", {}, text));

export const empty = (...text) => h("p.empty", {}, text);

/** A place for an error's message. It takes no room while it has none. */
export const problemLine = () => h("p.problem", { role: "alert" });

/** Each of `columns` is a title and its cells' class. */
export function table(columns, rows) {
  const kinds = columns.map(([, kind]) => ({ class: kind }));
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        columns.map(([title], at) => h("th", kinds[at], title)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((cells) =>
        h(
          "tr",
          {},
          cells.map((cell, at) => h("td", kinds[at], cell)),
        ),
      ),
    ),
  );
}

/** Resolves to whether the person agreed. Cancel has the keyboard first. */
export function confirmed(title, text, verb) {
  const choices = [h("button", { autofocus: true }, "Cancel"), h("button.danger.solid", { value: "yes" }, verb)];
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h("h2", {}, title),
    h("p", {}, text),
    h("form.tools", { method: "dialog" }, choices),
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}
