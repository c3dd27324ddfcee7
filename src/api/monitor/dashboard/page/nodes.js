// The list of nodes, and one node's page.

import { historyCard } from "./activity.js";
import { href, nodeHref } from "./address.js";
import { make } from "./dom.js";
import {
  card, channelLink, chips, choice, columns, count, duration, explanation, facts, filterBox, gauge, heading, labels,
  link, nodeLink, none, note, paged, pill, pills, quiet, serviceLink, setFilters, short, toneOf, unseenHeading, whole,
} from "./parts.js";

/** With fewer nodes, the table shows as much. */
const STRIP_FROM = 11;
const SPACED_BARS = 60;

export function strip({ nodes, step, bars }) {
  if (nodes < STRIP_FROM) return false;
  const top = Math.max(1, ...bars.map(([, , load]) => load));
  const bar = ([id, state, load]) => make(`a.${toneOf(state)}`, {
    href: nodeHref(id), tabindex: -1, title: `${id}: ${state}`,
    style: `height: ${Math.round(Math.max(100 * load / top, toneOf(state) === "good" ? 3 : 30))}%`,
  });
  return make("figure", make(bars.length > SPACED_BARS ? "div.strip" : "div.strip.spaced", { "aria-hidden": "true" }, bars.map(bar)),
    make("figcaption.quiet", `The load of ${count(nodes, "node")}, fullest first`, step > 1 && `, ${step} to a bar`));
}

function resource(name, { used, amount, old }) {
  return `${short(used)}${amount === null ? "" : ` of ${short(amount)}`} ${name}${old ? " (old)" : ""}`;
}

function load(node) {
  const { load_of: unit, resources } = node;
  if (unit === "") return none();
  const text = Object.hasOwn(resources, unit) ? resource(unit, resources[unit])
    : unit === "rows" ? `${short(node.rows)} rows` : count(node.owners + node.readers, "channel");
  return gauge(node.load, text, node.load > 1);
}

const zoneLink = (zone) => link(href("/nodes", { zone: zone || "-" }), zone || "no zone");
const groupOf = (node) =>
  (node.streaming ? "streaming" : node.group === null ? none() : link(href("/nodes", { group: node.group }), node.group));
const state = (node) => chips(pills(node.states), node.leaving > 0 && quiet(`${whole(node.leaving)} to hand over`));

/** `isFull` adds the columns that need a whole page. A column that would say nothing is left out. */
export function nodeTable(list, isFull) {
  const some = (has) => list.items.some(has);
  return paged(list, isFull ? "No node matches." : "No node has joined yet.", (node) => node.id,
    ["Node", (node) => nodeLink(node.id), "name"],
    ["State", state],
    some((node) => node.service !== "default") && ["Service", (node) => serviceLink(node.service)],
    some((node) => node.zone !== null) && ["Zone", (node) => zoneLink(node.zone)],
    isFull && ["Group", groupOf],
    ["Owners", (node) => whole(node.owners), "number"],
    isFull && ["Standbys", (node) => whole(node.standbys), "number"],
    ["Readers", (node) => whole(node.readers), "number"],
    isFull && ["Segments", (node) => whole(node.segments), "number"],
    ["Load", load, "load"],
    isFull && some((node) => Object.keys(node.labels).length > 0) && ["Labels", (node) => labels(node.labels)]);
}

export const nodes = ({ body }) => [
  unseenHeading("Nodes"),
  card("Nodes",
    [setFilters("service", "zone", "group"), filterBox("q", "Name, state or label"),
      choice("order", "Order", [["", "Trouble first"], ["name", "By name"], ["fullest", "Fullest first"], ["emptiest", "Emptiest first"]])],
    strip(body.strip), nodeTable(body.nodes, true)),
];

/** `place` is the column that says where each is: its channel on a node's page, and its node on a channel's. */
export const assignmentCard = (list, place) =>
  card("Assignments", filterBox("q", "Name, kind or state"),
    paged(list, "None.", (a) => a.id, place,
      ["Kind", (a) => [a.role, a.segment !== null && ` ${a.segment}`, a.replica !== null && quiet(` in replica ${a.replica}`)]],
      ["State", (a) => chips(pill(a.state), a.pinned && pill("pinned"))],
      ["Token", (a) => a.token ?? none(), "number"],
      list.items.some((a) => a.rows !== null) && ["Rows", (a) => (a.rows === null ? none() : short(a.rows)), "number"]));

export function permitText(node) {
  if (node.permit === null) return none();
  if (node.permit === "used") return "used, until the node is ready again";
  return ["unused", node.permit_left_ms !== null && quiet(`, expires within ${duration(node.permit_left_ms)}`)];
}

export function restartText(node) {
  if (!node.restarting) return none();
  return node.grace_left_ms === null ? "back, and not yet ready" : `at most ${duration(node.grace_left_ms)} of grace left`;
}

export function node({ head, body, explanation: explained }) {
  const { node } = body;
  const resources = Object.entries(node.resources).map(([name, use]) => [name,
    use.amount ? gauge(use.used / use.amount, resource("", use), use.used > use.amount) : resource("", use)]);
  return [
    heading([link("#/nodes", "Nodes")], node.id, state(node)),
    columns([
      explanation(explained),
      assignmentCard(body.assignments, ["Channel", (a) => channelLink(a.collection, a.channel), "name"]),
      historyCard(body.history, href("/history", { node: node.id })),
    ], [
      card("State", null,
        node.out_of_touch && note(`The leader cannot reach it. Its work moves when its lease of ${duration(head.lease_ms)} ends.`),
        facts(["Service", serviceLink(node.service)], node.zone !== null && ["Zone", zoneLink(node.zone)],
          ["Group", groupOf(node)], ["Address", node.address || none()], ["Roles", node.roles.join(", ")],
          ["Capacity", whole(node.capacity)], ["Permit", permitText(node)], node.restarting && ["Restart", restartText(node)],
          node.safe_to_stop && ["Safe to stop", "yes"], ["Labels", labels(node.labels)])),
      card("Load", null,
        facts(...resources, ["Owners", whole(node.owners)], ["Standbys", whole(node.standbys)], ["Readers", whole(node.readers)],
          ["Segments", whole(node.segments)],
          ["Rows", whole(node.rows), node.max_rows !== null && quiet(` of at most ${whole(node.max_rows)}`)]),
        note("A move in flight counts at its target.")),
    ]),
  ];
}
