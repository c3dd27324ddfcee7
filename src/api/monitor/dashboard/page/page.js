// Polls the member for the page that the address names, and draws it.

import { history as historyPage, historyCard, matchHref, moves, search } from "./activity.js";
import { address, href, upgradeOldAddress, withFilters } from "./address.js";
import { channel, collection, collections } from "./collections.js";
import { make, update } from "./dom.js";
import { failed, freshness, moment, received } from "./freshness.js";
import { node, nodes } from "./nodes.js";
import { alarms, overview, verdict } from "./overview.js";
import { card, collectionLink, duration, heading, link, note } from "./parts.js";
import { permits, services, zones } from "./services.js";

const POLL_MS = 1000;
const MIN_PAUSE_MS = 250;
const TIMEOUT_MS = 10000;
/** How often the age is redrawn. It does not wait for a request, which may hang. */
const TICK_MS = 250;
const TYPING_MS = 120;
const TABS = ["overview", "nodes", "collections", "services", "zones", "permits", "moves", "history"];
const PAGES = {
  overview, nodes, node, collections, collection, channel, services, zones, permits, moves, search, history: historyPage,
};

const byId = (id) => document.getElementById(id);
const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** The last response, and the address that it is for. */
let shown = null;
let wasSure = false;
let request = null;
let timer;

/** A page whose subject has gone still has its history. */
function problem({ error, body }) {
  const { subject } = address();
  const name = subject.node ?? subject.collection;
  return [
    heading(subject.channel ? [collectionLink(subject.collection)] : [], error.missing ? "Not found" : "This page cannot be shown"),
    card("Reason", null, note(capital(error.message), ". ", name && link(href("/search", { q: name }), "Search for it"))),
    body.history?.items.length > 0 && historyCard(body.history, href("/history", { ...subject, view: null })),
  ];
}

// A time is in the address as Unix milliseconds, so that it means the same in every time zone.
const isTime = (control) => control.type === "datetime-local";
const fromControl = (control) => (isTime(control) ? Date.parse(control.value) || "" : control.value);

function toControl(control, value) {
  const at = new Date(value === "" ? NaN : Number(value));
  return isTime(control) ? new Date(at - at.getTimezoneOffset() * 60000).toJSON()?.slice(0, 16) ?? "" : value;
}

function drawPage() {
  const { path, subject, filters } = address();
  wasSure = freshness().sure;
  if (shown?.path !== path) return update(byId("content"), note(freshness().failure ? "There is nothing to show." : "Loading…"));
  // The history shows its own errors, since they come from the filter that is being typed.
  const draw = shown.data.error && subject.view !== "history" ? problem : PAGES[subject.view];
  update(byId("content"), make("div.page", { "data-key": path }, draw(shown.data)));
  for (const control of byId("content").querySelectorAll("[name]")) {
    if (control !== document.activeElement) control.value = toControl(control, filters[control.name] ?? "");
  }
}

function age({ head, ageMs, confirmedMs }) {
  if (head.status.leader !== null) return `${ageMs < 2000 ? "under 2 s" : duration(ageMs)} old`;
  return confirmedMs === null ? "of unknown age" : `last confirmed by a leader ${duration(confirmedMs)} ago`;
}

function drawFrame() {
  const now = freshness();
  const { head } = now;
  const { path, tab, subject } = address();
  const [text, tone] = verdict(now);
  document.body.classList.toggle("stale", now.stale);
  document.body.classList.toggle("unsure", !now.sure);
  const name = subject.node ?? [subject.collection, subject.channel].filter(Boolean).join("/");
  document.title = `${text} · ${name || capital(tab)} · Shardwright`;
  update(byId("verdict"), make(`span.pill.${tone}`, text));
  update(byId("age"), head !== null && make(now.stale ? "b.bad" : "span", `Data from ${head.member}, ${age(now)}`));
  update(byId("alarms"), alarms(now));
  update(byId("tabs"), TABS.map((each) =>
    make("a", { href: each === "overview" ? "#/" : `#/${each}`, "aria-current": each === tab && "page" }, capital(each))));
  update(byId("where"), head !== null && `Cluster ${head.status.cluster_id}, at cluster version ${head.status.version.in_force}`);
  if (now.sure !== wasSure || shown?.path !== path) drawPage();
}

async function fetchView({ subject, filters }, signal) {
  // Built from parts, because `fetch` refuses an address that carries a user name and password.
  const url = new URL("dashboard/view", location.origin + location.pathname);
  url.search = new URLSearchParams({ ...filters, ...subject });
  const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) });
  if (response.ok) return response.json();
  throw Object.assign(new Error(capital((await response.text()).trim() || response.statusText || "error")), { status: response.status });
}

/** Asks now, in place of any request that is under way, and goes on asking while the page is visible. */
async function poll() {
  clearTimeout(timer);
  request?.abort();
  const { signal } = (request = new AbortController());
  const [wanted, asked] = [address(), moment()];
  const data = await fetchView(wanted, signal).catch((error) => {
    if (!signal.aborted) failed(error.message, error.status);
  });
  if (signal.aborted) return;
  timer = setTimeout(() => document.hidden || poll(), Math.max(MIN_PAUSE_MS, asked[1] + POLL_MS - performance.now()));
  if (data) {
    const isNewPage = shown?.path !== wanted.path;
    shown = { path: wanted.path, data };
    received(data.head, asked);
    drawPage();
    if (isNewPage) scrollTo(0, history.state?.scroll ?? 0);
  }
  drawFrame();
}

function pollSoon() {
  clearTimeout(timer);
  request?.abort();
  timer = setTimeout(poll, TYPING_MS);
}

function followAddress() {
  upgradeOldAddress();
  const { path, tab, filters } = address();
  byId("search").value = tab === "search" ? filters.q ?? "" : "";
  if (shown !== null && shown.path !== path) byId("content").focus({ preventScroll: true });
  poll();
}

// A change of filter starts each list from its first page, and adds no step to the browser's history.
byId("content").addEventListener("input", ({ target }) => {
  const pages = Object.keys(address().filters).filter((name) => name.endsWith("-page") || name === "before");
  const changes = { ...Object.fromEntries(pages.map((name) => [name, null])), [target.name]: fromControl(target) };
  history.replaceState(history.state, "", withFilters(changes));
  pollSoon();
});

byId("search").addEventListener("input", ({ target }) => {
  history[address().tab === "search" ? "replaceState" : "pushState"](null, "", href("/search", { q: target.value }));
  pollSoon();
});

byId("search").addEventListener("keydown", async ({ key, target }) => {
  if (key === "Escape") target.blur();
  if (key !== "Enter" || address().tab !== "search") return;
  await poll();
  const first = shown?.data.body?.matches?.items[0];
  if (first) location.hash = matchHref(first);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("search").select();
});

byId("skip").addEventListener("click", () => byId("content").focus());
// The browser would restore the position before the page's data has come.
history.scrollRestoration = "manual";
addEventListener("scrollend", () => shown?.path === address().path && history.replaceState({ scroll: scrollY }, ""));
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => document.hidden || poll());
setInterval(drawFrame, TICK_MS);
followAddress();
