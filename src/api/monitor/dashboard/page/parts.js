// The pieces that pages are made of.

import { address, channelHref, collectionHref, href, nodeHref, withFilters } from "./address.js";
import { make } from "./dom.js";
import { freshness } from "./freshness.js";

const STATES = {
  good: ["up", "serving", "warm", "leader"],
  busy: ["moving", "loading", "prepared", "granted", "warming", "learner", "joining", "splitting", "merging",
    "resharding"],
  warn: ["draining", "drained", "cordoned", "permitted", "restarting", "overloaded", "degraded", "standbys missing",
    "waiting", "retiring", "releasing", "lingering", "behind", "lagging"],
  bad: ["down", "out of touch", "unreachable", "no owner", "no route", "failing", "fenced", "lost"],
};
export const toneOf = (state) => Object.keys(STATES).find((tone) => STATES[tone].includes(state)) ?? "plain";

export const whole = new Intl.NumberFormat("en").format;
export const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

export const quiet = (...text) => make("span.quiet", text);
export const note = (...text) => make("p.note", text);
export const none = () => quiet("–");
export const unknown = () => make("span.unknown", "unknown");
export const link = (to, ...text) => make("a", { href: to }, text);
export const nodeLink = (id) => (id == null ? none() : link(nodeHref(id), id));
export const collectionLink = (name) => link(collectionHref(name), name);
export const channelLink = (collection, channel) => link(channelHref(collection, channel), `${collection}/${channel}`);
export const serviceLink = (name) => link(href("/services", { service: name }), name);
export const chips = (...items) => make("span.chips", items);
export const labels = (all) => chips(Object.entries(all).map(([key, value]) => make("span.chip", `${key}=${value}`)));

/** A good state that cannot be confirmed is shown as the last one known. */
export function pill(state, tone = toneOf(state)) {
  if (tone === "good" && !freshness().sure) return make("span.pill.plain", `was ${state}`);
  return make(`span.pill.${tone}`, state);
}

export const pills = (states) => chips(states.map((state) => pill(state)));

/** `n` is null where the member cannot know it. */
export function outOf(n, of) {
  if (of === 0) return none();
  return n === null ? unknown() : make(n < of ? "span.warn" : "span", `${whole(n)} of ${whole(of)}`);
}

/** A count that should be zero. */
export function faults(n, to) {
  if (n === null) return unknown();
  return n === 0 ? quiet("0") : make("b.bad", to ? link(to, whole(n)) : whole(n));
}

export function gauge(share, text, isOver = false) {
  const fill = make(isOver ? "span.over" : "span", { style: `width: ${Math.min(100, Math.round(100 * share))}%` });
  return make("span.gauge", make("span.bar", fill), make("span", text));
}

/** Shows the first few, and the rest on request. */
export function folded(items, shown) {
  if (items.length <= shown + 1) return chips(items);
  const rest = make("details", make("summary", `and ${whole(items.length - shown)} more`), chips(items.slice(shown)));
  return chips(items.slice(0, shown), rest);
}

/** `title` is also its key. `tools` go beside the title. */
export function card(title, tools, ...content) {
  const key = title.toLowerCase().replaceAll(" ", "-");
  return make("section", { "data-key": key, "aria-label": title }, make("div.title", make("h2", title), tools), content);
}

export const columns = (left, right) => make("div.columns", make("div.column", left), make("div.column", right));
/** For screen readers, where the tab already names the page. */
export const unseenHeading = (title) => make("h1.unseen", title);
export const heading = (trail, title, ...beside) =>
  make("div.heading", trail.length > 0 && make("p.trail", trail.map((step) => [step, " / "])), make("h1", title), beside);

/** A list of terms and values. Entries that are false are left out. */
export const facts = (...entries) =>
  make("dl", entries.filter(Boolean).map(([term, ...value]) =>
    make("div", { "data-key": term }, make("dt", term), make("dd", value))));

/** Each column is a heading, a function from an item to its cell, and perhaps a class. */
export function table(items, keyOf, ...all) {
  const shown = all.filter(Boolean);
  const row = (item) => make("tr", { "data-key": keyOf(item) }, shown.map(([title, cell, kind]) =>
    make("td", { class: kind, "data-key": title }, cell(item))));
  const titles = shown.map(([title, , kind]) => make("th", { scope: "col", class: kind }, title));
  return make("div.table", make("table", make("thead", make("tr", titles)), make("tbody", items.map(row))));
}

/** A link that keeps its place, and so its focus, when it has nowhere to lead. */
export const step = (text, changes, isEnabled) =>
  make("a.step", { "data-key": text, href: withFilters(isEnabled ? changes : {}), "aria-disabled": !isEnabled && "true" }, text);

export function pager({ list, items, total, page, size }) {
  if (total <= size) return false;
  const last = Math.ceil(total / size);
  const go = (text, to) => step(text, { [`${list}-page`]: to > 1 ? to : null }, to >= 1 && to <= last && to !== page);
  const first = (page - 1) * size + 1;
  return make("nav.pager", { "aria-label": `Pages of ${list}` },
    quiet(`${whole(first)}–${whole(first + items.length - 1)} of ${whole(total)}`),
    go("First", 1), go("Previous", page - 1), go("Next", page + 1), go("Last", last));
}

/** One page of a list from the member, as a table. */
export const paged = (list, empty, keyOf, ...all) =>
  (list.total === 0 ? note(empty) : [table(list.items, keyOf, ...all), pager(list)]);

// A control's `name` is that of the filter that it sets.
export const filterBox = (name, label) =>
  make("input", { name, type: "search", maxlength: 260, placeholder: label, "aria-label": label, "data-key": name,
    autocomplete: "off", spellcheck: "false" });
export const choice = (name, label, options) =>
  make("select", { name, "aria-label": label, "data-key": name },
    options.map(([value, text]) => make("option", { value }, text)));

/** The filters that a link has set, each of which can be taken off again. */
export function setFilters(...names) {
  const { filters } = address();
  return names.filter((name) => filters[name]).map((name) =>
    make("a.chip", { href: withFilters({ [name]: null }), "aria-label": `Remove the filter ${name} ${filters[name]}` },
      `${name}: ${filters[name]} ×`));
}

/** `tone` applies to the value. */
export function tile(name, to, value, of, tone) {
  const figure = value === null ? make("b.unknown", "unknown") : make("b", { class: tone }, whole(value));
  return make("a.tile", { href: to, "data-key": name }, quiet(name),
    make("span", figure, of !== null && value !== null && quiet(` of ${whole(of)}`)));
}

export const partTile = (name, to, n, of) => tile(name, to, n, of, n < of && "warn");
export const faultTile = (name, to, n) => tile(name, to, n, null, n > 0 && "bad");

export const sentences = (all) => make("ul.sentences", all.map((text) => make("li", { "data-key": text }, text)));

export const explanation = ({ findings, error }) =>
  card("The planner's explanation", null,
    error === undefined ? sentences(findings) : note(`Only the leader can explain, and it has not: ${error}`));
