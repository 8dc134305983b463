// Keys, live updates and labels without a reload. Every page also works without this script.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const body = document.body;
const FIELDS = "textarea, select, input:not([type=checkbox])";
const POLL = 1000;

// The token has moved into a cookie, and should not be copied along with a link.
const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

function say(text) {
  Object.assign(document.getElementById("toast"), { textContent: text, hidden: !text });
}

// Live updates

// As the server sent each part, so that an unchanged one is left alone.
const received = new Map(all("[data-live]").map((part) => [part.id, part.innerHTML]));
const parse = (text) => new DOMParser().parseFromString(text, "text/html");

function inUse(part) {
  const selection = getSelection();
  const typing = part.contains(document.activeElement) && document.activeElement.matches(FIELDS);
  const unsent = all("input[type=search]", part).some((box) => box.value !== box.defaultValue);
  return typing || unsent || (!selection.isCollapsed && part.contains(selection.anchorNode));
}

// Keeps what the reader has opened, ticked and focused.
function replace(part, next) {
  const name = (each) => each.querySelector("summary").textContent;
  const identity = (each) => each.getAttribute("href") ?? each.value ?? each.textContent;
  const opened = new Map(all("details", part).map((each) => [name(each), each.open]));
  const ticked = new Set(all(":checked[type=checkbox]", part).map(identity));
  const focused = part.contains(document.activeElement) && identity(document.activeElement);
  part.replaceChildren(...next.childNodes);
  for (const each of all("details", part)) each.open = opened.get(name(each)) ?? each.open;
  for (const each of all("[type=checkbox]", part)) each.checked = ticked.has(identity(each));
  all("a, button, input, summary", part).find((each) => identity(each) === focused)?.focus({ preventScroll: true });
}

function update(page) {
  if (page.body.dataset.page !== body.dataset.page) return location.reload();
  let behind = page.body.hasAttribute("data-waiting");
  for (const next of all("[data-live]", page)) {
    const part = document.getElementById(next.id);
    if (received.get(next.id) === next.innerHTML) continue;
    if (inUse(part)) behind = true;
    else {
      received.set(next.id, next.innerHTML);
      replace(part, next);
    }
  }
  body.dataset.revision = page.body.dataset.revision;
  body.toggleAttribute("data-waiting", behind);
  countTicks();
}

let offline = false;
async function poll() {
  const began = performance.now();
  try {
    if (!document.hidden) {
      const reply = await fetch(body.dataset.poll);
      if (!reply.ok) throw new Error(await reply.text());
      if (body.hasAttribute("data-waiting") || (await reply.text()) !== body.dataset.revision) {
        update(parse(await (await fetch(location.href)).text()));
      }
      if (offline) say("");
      offline = false;
    }
  } catch (error) {
    offline = true;
    say(error instanceof TypeError ? "The viewer has stopped, so this page is no longer updated." : error.message);
  }
  // A slow page is asked for less often, which leaves the processor to the run.
  setTimeout(poll, Math.min(10 * POLL, Math.max(POLL, 4 * (performance.now() - began))));
}
if (document.querySelector("main [data-live]")) setTimeout(poll, body.hasAttribute("data-waiting") ? 100 : POLL);

// What was searched for is marked in the item too.
const sought = document.querySelector("[data-search]")?.dataset.search.toLowerCase();
if (sought && CSS.highlights) {
  const found = new Highlight();
  const texts = document.createTreeWalker(document.getElementById("result"), NodeFilter.SHOW_TEXT);
  for (let node; (node = texts.nextNode()) && found.size < 200; ) {
    const at = node.data.toLowerCase().indexOf(sought);
    if (at < 0) continue;
    found.add(new StaticRange({ startContainer: node, startOffset: at, endContainer: node, endOffset: at + sought.length }));
    node.parentElement.closest("details")?.setAttribute("open", "");
  }
  CSS.highlights.set("sought", found);
}

// Forms

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.hasAttribute("data-inline")) return;
  event.preventDefault();
  try {
    const data = new URLSearchParams(new FormData(form, event.submitter));
    const keepalive = String(data).length < 60_000; // it then outlives a quick move to the next item
    const reply = await fetch(form.action, { method: "POST", body: data, keepalive });
    const page = parse(await reply.text());
    if (reply.status !== 200) return say(`Not saved: ${(page.querySelector("#message p") ?? page.body).textContent}`);
    say("");
    for (const note of all("textarea", form)) note.value = "";
    update(page);
  } catch {
    say("Not saved: the viewer has stopped.");
  }
});

// An address holds only the filters that are set.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

function countTicks() {
  const count = all("tbody :checked").length;
  for (const button of all("[data-needs]")) button.disabled = count < button.dataset.needs;
  for (const button of all("[data-ticked]")) {
    button.dataset.unticked ??= button.textContent;
    button.textContent = count ? button.dataset.ticked.replace("#", count) : button.dataset.unticked;
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit]")) target.form.requestSubmit();
  if (target.matches("[data-all]")) for (const box of all("tbody [type=checkbox]")) box.checked = target.checked;
  countTicks();
});

// After Back, a browser would show the choices that led away from this page.
addEventListener("pageshow", () => {
  for (const form of all("form:has([data-submit])")) form.reset();
  countTicks();
});

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-expand]")) {
    const open = all("details.call").some((call) => !call.open);
    for (const call of all("details.call")) call.open = open;
  } else if (!target.closest("a, input, button, .tick") && getSelection().isCollapsed) {
    target.closest("tr")?.querySelector("[data-row]")?.click();
  }
});

// Keys

function step(by) {
  const rows = all("[data-row]").filter((row) => row.checkVisibility());
  const at = rows.findIndex((row) => (row.closest("tr") ?? row).contains(document.activeElement));
  const row = rows[Math.max(0, Math.min(rows.length - 1, at + by))];
  row?.focus({ preventScroll: true });
  row?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.matches(FIELDS)) {
    if (key === "Escape" || (key === "Enter" && target.matches("textarea") && !event.shiftKey && !event.isComposing)) {
      event.preventDefault();
      target.blur();
    }
    // A list of choices leaves the keys that label to the page.
    if (!(target.matches(".labeller select") && "gbn".includes(key))) return;
  }
  if (event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"))) return;
  const control = all("[data-key]").find((each) => each.dataset.key === key);
  if (control?.matches(FIELDS)) control.focus();
  else if (control?.matches("button") && event.repeat) return; // a held key gives one label
  else if (control) control.click();
  else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  else if (key === "x") target.closest("tr")?.querySelector("[type=checkbox]")?.click();
  else return;
  event.preventDefault();
});
