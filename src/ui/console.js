// Keeps a page up to date, and sends its forms without leaving it. Pages also work without this script, apart from that.
"use strict";

const UPDATE_EVERY_MS = 3000;
const page = document.getElementById("page");
const banner = document.getElementById("banner");
const edited = new WeakSet();
let updatesBegun = 0;

// Returns the answer with its document. A parsed document runs no script and loads nothing.
async function load(url, options) {
  const response = await fetch(url, { signal: AbortSignal.timeout(35000), headers: { "x-refresh": "1" }, ...options });
  return { response, parsed: new DOMParser().parseFromString(await response.text(), "text/html") };
}

// Makes `old` like `next`. Nodes that stay are kept, and with them the scroll position, the focus and any selection.
function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.nodeName === "FORM") {
    // A form that someone is using stays as it is. One that must change all the same has another action, or is in another id.
    const isInUse = edited.has(old) || old.matches(":focus-within, [aria-busy], :has(.refusal), :popover-open *");
    const isOther = old.getAttribute("action") !== next.getAttribute("action");
    if (isOther || (!isInUse && !old.isEqualNode(next))) old.replaceWith(next);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, next);
}

// Children with an id are matched by that, and the others by their order.
function morphChildren(old, next) {
  const wanted = new Set([...next.children].map((child) => child.id));
  const kept = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) kept.set(child.id, child);
    else child.remove();
  }
  let at = old.firstChild;
  const advance = () => ([at, (at = at.nextSibling)])[0];
  for (const child of [...next.childNodes]) {
    const match = child.id ? kept.get(child.id) : at && !at.id && at;
    if (!match || match.nodeName !== child.nodeName) {
      old.insertBefore(child, at);
      continue;
    }
    while (at && at !== match && !at.id) advance().remove();
    if (at === match) advance();
    else old.insertBefore(match, at);
    morph(match, child);
  }
  while (at) advance().remove();
}

// What an error page says, as nodes.
function problemOf({ response, parsed }) {
  const problem = parsed.getElementById("problem");
  if (!problem) return ["The console answered " + response.status + "."];
  // Signing in again must not lose what has been typed here.
  problem.querySelector("a")?.setAttribute("href", "/sign-in?next=" + encodeURIComponent(location.pathname + location.search));
  problem.querySelector("a")?.setAttribute("target", "_blank");
  const title = document.createElement("strong");
  title.textContent = problem.querySelector("h1").textContent + ". ";
  return [title, ...problem.querySelector("p").childNodes];
}

function showBanner(nodes) {
  const note = document.createElement("span");
  if (nodes) note.append(...nodes, " This page shows what was last known.");
  // A screen reader would read the same words again.
  if (banner.textContent !== note.textContent) banner.replaceChildren(note);
  banner.hidden = !nodes;
  page.classList.toggle("stale", Boolean(nodes));
}

function show({ parsed }) {
  const next = parsed.getElementById("page");
  showBanner(null);
  morphChildren(page, next);
  document.title = parsed.title;
  if (next.dataset.live === undefined) delete page.dataset.live;
  else page.dataset.live = next.dataset.live;
}

async function update() {
  if (document.hidden || page.dataset.live === undefined) return;
  const own = ++updatesBegun;
  const answer = await load(page.dataset.live || location.href).catch(() => null);
  if (own !== updatesBegun) return;
  const isProblem = page.querySelector("#problem");
  if (!answer) showBanner(["The console does not answer."]);
  // A page that opened as an error has no navigation, or is not where it should be.
  else if (isProblem && answer.response.status === 200) location.reload();
  else if (answer.response.status === 200 && answer.parsed.getElementById("page")) show(answer);
  else if (isProblem && answer.parsed.getElementById("problem")) show(answer);
  else showBanner(problemOf(answer));
}

async function keepUpdating() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, UPDATE_EVERY_MS));
    await update();
  }
}

function toast(text) {
  const note = document.createElement("p");
  note.textContent = text;
  document.getElementById("toast").replaceChildren(note);
  setTimeout(() => note.remove(), 5000);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  form.querySelector(".refusal")?.remove();
  const body = new URLSearchParams(new FormData(form));
  const answer = await load(form.action, { method: "POST", body }).catch(() => null);
  const next = answer?.response.redirected && new URL(answer.response.url);
  // The form stays busy while the next page loads, so that a second click starts no second run.
  if (next && next.pathname !== location.pathname) return location.assign(next);
  form.ariaBusy = null;
  if (next) {
    form.closest("[popover]")?.hidePopover();
    form.reset();
    edited.delete(form);
    toast(event.submitter?.dataset.done ?? "Done.");
    await update();
    return setTimeout(update, 500);
  }
  const refusal = document.createElement("p");
  refusal.className = "refusal";
  refusal.role = "alert";
  refusal.append(...(answer ? problemOf(answer) : ["The console did not answer. Look at the result before you try again."]));
  // An update may have taken the form away.
  if (form.isConnected) form.append(refusal);
  else toast(refusal.textContent);
});

addEventListener("pageshow", () => document.querySelectorAll("[aria-busy]").forEach((form) => (form.ariaBusy = null)));
document.addEventListener("visibilitychange", update);

document.addEventListener("click", async (event) => {
  const copy = event.target.closest(".copy");
  if (copy) {
    getSelection().selectAllChildren(copy.previousSibling);
    // The clipboard is only there over https and on localhost. Elsewhere the command is left selected.
    await navigator.clipboard?.writeText(copy.previousSibling.textContent).then(() => toast("Copied."));
  }
});

document.addEventListener("input", (event) => event.target.form && edited.add(event.target.form));

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

// A large graph opens at the step that needs attention.
function centreGraph() {
  const step = document.querySelector(".graph .bad, .graph .warn") ?? document.querySelector(".graph .busy, .graph .box");
  if (!step) return;
  const pane = step.closest(".graph");
  const [inner, outer] = [step.getBoundingClientRect(), pane.getBoundingClientRect()];
  pane.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, inner.y - outer.y - (outer.height - inner.height) / 2);
}

addEventListener("hashchange", openTarget);
openTarget();
centreGraph();
document.querySelector("[data-press]")?.click();
keepUpdating();
