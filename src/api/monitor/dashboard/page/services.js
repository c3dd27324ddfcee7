// The pages of services, of zones and of permits.

import { address, href } from "./address.js";
import { make } from "./dom.js";
import { permitText, restartText } from "./nodes.js";
import {
  card, chips, faults, labels, link, nodeLink, none, note, outOf, paged, pill, pills, serviceLink, setFilters,
  short, unseenHeading, whole,
} from "./parts.js";

/** The highest `limits` that a group can have, which stands for no limit. */
const UNLIMITED = 2 ** 32 - 1;

const name = (service) => chips(serviceLink(service.name), service.joining && pill("joining"));
const unavailable = (s) =>
  link(href("/permits", { service: s.name }), `${whole(s.unavailable)}, with a budget of ${s.max_unavailable}`);

export function serviceTable(list, isFull) {
  const collections = (service, q) => href("/collections", { service: service.name, q });
  return paged(list, "No service has that name.", (s) => s.name,
    ["Service", name, "name"],
    ["Nodes in touch", (s) => link(href("/nodes", { service: s.name }), outOf(s.nodes_reachable, s.nodes)), "number"],
    ["Collections", (s) => link(collections(s), whole(s.collections)), "number"],
    isFull && ["Channels", (s) => whole(s.health.channels), "number"],
    ["No owner", (s) => faults(s.health.without_owner, collections(s, "no owner")), "number"],
    ["No route", (s) => faults(s.health.without_route, collections(s, "no route")), "number"],
    isFull && ["Served", (s) => outOf(s.health.served, s.health.wanted), "number"],
    ["Warm standbys", (s) => outOf(s.health.standbys_warm, s.health.standbys_wanted), "number"],
    isFull && ["Moves", (s) => whole(s.health.moving), "number"],
    isFull && ["Unavailable nodes", unavailable, "number"],
    isFull && ["History", (s) => link(href("/history", { service: s.name }), "events"), "number"]);
}

export const services = ({ body }) => [
  unseenHeading("Services"),
  card("Services", setFilters("service"), serviceTable(body.services, true)),
  !address().filters.service && card("Groups", null,
    paged(body.groups, "None.", (g) => g.name,
      ["Group", (g) => link(href("/nodes", { group: g.name }), g.name), "name"],
      ["Required labels", (g) => (Object.keys(g.labels).length > 0 ? labels(g.labels) : none())],
      ["Nodes up", (g) => whole(g.nodes), "number"],
      ["Requests", (g) => whole(g.requests), "number"],
      ["Limits", (g) => (g.limits === UNLIMITED ? none() : whole(g.limits)), "number"])),
];

export const zones = ({ body }) => [
  unseenHeading("Zones"),
  card("Zones", null,
    body.spread_by === null
      ? note("There are no zones until the label that names them is set: ", make("code", "shardwright config set spread-by zone"))
      : [paged(body.zones, "No node has joined yet.", (z) => z.name,
        ["Zone", (z) => link(href("/nodes", { zone: z.name || "-" }), z.name || "no zone"), "name"],
        ["Members", (z) => z.members.join(", ") || none()],
        ["Nodes in touch", (z) => outOf(z.nodes_reachable, z.nodes), "number"],
        ["Owners", (z) => whole(z.owners), "number"],
        ["Standbys", (z) => whole(z.standbys), "number"],
        ["Readers", (z) => whole(z.readers), "number"],
        ["Rows", (z) => short(z.rows), "number"],
        ["Channels at risk", (z) => faults(z.channels_at_risk), "number"]),
      note("A channel is at risk if all of its complete routes need the zone. ",
        make("code", `shardwright explain --lose ${body.spread_by}=ZONE`), " names the collections.")]),
];

export const permits = ({ body }) => [
  unseenHeading("Permits"),
  card("Permits and restarts", setFilters("service"),
    paged(body.nodes, "No node has a permit, is restarting, or counts against a budget.", (node) => node.id,
      ["Node", (node) => nodeLink(node.id), "name"],
      ["Service", (node) => serviceLink(node.service)],
      ["State", (node) => pills(node.states)],
      ["Permit", permitText],
      ["Restart", restartText],
      ["Counts against the budget", (node) => (node.unavailable ? "yes" : "no")])),
  card("Budgets", null,
    paged(body.services, "No service has that name.", (s) => s.name,
      ["Service", name, "name"],
      ["Nodes", (s) => whole(s.nodes), "number"],
      ["Unavailable nodes", unavailable, "number"])),
];
