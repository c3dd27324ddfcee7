// What is moving and what has happened: the pages of moves, of history and of search results.

import { address, channelHref, collectionHref, href, nodeHref } from "./address.js";
import { make } from "./dom.js";
import {
  card, channelLink, chips, choice, collectionLink, filterBox, link, nodeLink, none, note, paged, pill, pills,
  quiet, sentences, setFilters, step, unseenHeading,
} from "./parts.js";

const end = (node, state) => (node === null ? none() : chips(nodeLink(node), pill(state)));

export const moveTable = (moves) =>
  paged(moves, "Nothing is moving.", (m) => [m.kind, m.collection, m.channel, m.segment, m.replica].join(" "),
    ["Item", (m) => [channelLink(m.collection, m.channel), " ",
      quiet(m.kind, m.segment !== null && ` ${m.segment}`, m.replica !== null && `, replica ${m.replica}`),
      m.failure !== null && make("p.bad.text", `Its last load failed: ${m.failure}`)], "first"],
    ["From", (m) => (m.from === null && m.lost_by ? end(m.lost_by, "lost") : end(m.from, m.from_state))],
    ["To", (m) => end(m.to, m.to_state)]);

export function blockerCard(all) {
  if (all === null) return card("Blocked or waiting", null, note("Only the leader knows, and it has not answered."));
  const isCut = all.some((text) => /^and .* more/.test(text));
  return card("Blocked or waiting", null, all.length > 0 ? sentences(all) : note("Nothing is blocked."),
    isCut && note("The ", link("#/collections", "collections"), " and ", link("#/nodes", "nodes"),
      " that wait come first in their lists, and each one's page says why."));
}

export const moves = ({ body }) => [
  unseenHeading("Moves"),
  card("Moves in flight", filterBox("q", "Collection, node or kind"), moveTable(body.moves)),
  blockerCard(body.blockers),
];

const clock = new Intl.DateTimeFormat("en-GB", {
  day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit",
});
const EVENT_TONES = {
  refused: "warn", gap: "warn", "node-stopping": "warn", "node-overdue": "warn", "permit-expired": "warn",
  lost: "bad", failed: "bad", "node-down": "bad", change: "busy",
};

function event(e) {
  const at = new Date(e.at_ms);
  const nodes = [...new Set([e.from, e.to, e.node, e.cause.node].filter(Boolean))];
  const place = e.collection && (e.channel == null ? collectionLink(e.collection) : channelLink(e.collection, e.channel));
  const actor = e.cause.actor && link(href("/history", { actor: e.cause.actor }), `by ${e.cause.actor}`);
  return make("li.event", { "data-key": `${e.index}.${e.seq}` },
    make("time.quiet", { datetime: at.toISOString(), title: `${at.toISOString()}, log index ${e.index}` }, clock.format(at)),
    make("span.kind", pill(e.kind, EVENT_TONES[e.kind] ?? "plain")),
    make("div.text", make("p", e.message),
      make("p.quiet", e.cause.message !== "" && !e.message.includes(e.cause.message) && `Cause: ${e.cause.message}`,
        make("span.links", place || null, nodes.map(nodeLink), actor || null))));
}

/** `all` is the address of the same events on the page of history. */
export function historyCard({ items, older, error }, all, tools = null) {
  const isNewest = !address().filters.before;
  return card("History", tools ?? link(all, "Filter"),
    items.length > 0 ? make("ol.events", items.map(event)) : note(error?.message ?? "No such event is recorded."),
    (older !== null || !isNewest) && make("nav.pager", { "aria-label": "Pages of history" },
      quiet("Newest first, in this browser's time zone"),
      step("Newest", { before: null }, !isNewest), step("Older", { before: older }, older !== null)));
}

export const history = ({ body, error }) => [
  unseenHeading("History"),
  historyCard(body.history ?? { items: [], older: null, error }, null, [
    setFilters("channel", "service"),
    filterBox("collection", "Collection"), filterBox("node", "Node"), filterBox("actor", "Actor"),
    make("label.quiet", "Until ", make("input", { name: "until", type: "datetime-local" })),
    choice("show", "Kinds of event", [["", "All events"], ["changes", "Only what users asked for"], ["steps", "With every step"]]),
  ]),
];

const PLACES = {
  collection: (m) => collectionHref(m.name),
  node: (m) => nodeHref(m.name),
  channel: (m) => channelHref(m.collection, m.channel),
  segment: (m) => `${channelHref(m.collection, m.channel)}?q=${encodeURIComponent(m.name)}`,
  service: (m) => href("/services", { service: m.name }),
  zone: (m) => href("/nodes", { zone: m.name }),
  group: (m) => href("/nodes", { group: m.name }),
  database: (m) => href("/collections", { database: m.name }),
  member: () => "#/",
};

export const matchHref = (match) => PLACES[match.kind](match);

export const search = ({ body }) => [
  unseenHeading("Search"),
  card("Matches", quiet("Enter opens the first"),
    paged(body.matches,
      "Nothing matches. Search for a collection, a channel as in orders/7, a segment's whole id, a node or its label, " +
      "a service, a zone, a group, a database or a member.",
      (m) => [m.kind, m.name, m.collection].join(" "),
      ["Name", (m) => link(matchHref(m), m.name), "name"],
      ["Kind", (m) => [m.kind, m.kind === "segment" && quiet(` of ${m.collection}/${m.channel}`)]],
      ["State", (m) => pills(m.states)])),
];
