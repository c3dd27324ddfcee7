// The list of collections, and the pages of one collection and of one channel.

import { historyCard, moveTable } from "./activity.js";
import { channelHref, href, nodeHref, withFilters } from "./address.js";
import { make } from "./dom.js";
import { assignmentCard } from "./nodes.js";
import {
  card, chips, choice, collectionLink, columns, count, explanation, facts, faultTile, filterBox, folded, heading, link,
  nodeLink, none, outOf, paged, partTile, pill, pills, quiet, serviceLink, setFilters, short, tile, toneOf, unknown,
  unseenHeading, whole,
} from "./parts.js";

const NODES_IN_A_SET = 12;
const CHECKPOINT_SHOWN = 200;
const SETS = { rw: "", ro: "being emptied", rw_streaming: "streaming", ro_streaming: "streaming, being emptied" };

export function collectionTable(list, isFull) {
  const some = (has) => list.items.some(has);
  return paged(list, isFull ? "No collection matches." : "No collection has been created yet.", (c) => c.name,
    ["Collection", (c) => collectionLink(c.name), "name"],
    ["State", (c) => pills(c.states)],
    some((c) => c.service !== "default") && ["Service", (c) => serviceLink(c.service)],
    ["Channels", (c) => whole(c.health.channels), "number"],
    isFull && ["Replicas", (c) => (c.info.loaded ? c.info.replicas : none()), "number"],
    isFull && ["Segments", (c) => whole(c.info.segments), "number"],
    isFull && ["Rows", (c) => short(c.info.rows), "number"],
    some((c) => c.health.standbys_wanted > 0) &&
      ["Warm standbys", (c) => outOf(c.health.standbys_warm, c.health.standbys_wanted), "number"],
    ["Served", (c) => outOf(c.health.served, c.health.wanted), "number"]);
}

export const collections = ({ body }) => [
  unseenHeading("Collections"),
  card("Collections",
    [setFilters("service", "database"), filterBox("q", "Name or state"),
      choice("order", "Order", [["", "Trouble first"], ["name", "By name"], ["largest", "Largest first"]])],
    collectionTable(body.collections, true)),
];

function owner(channel) {
  const pin = channel.pin !== null ? `pinned to ${channel.pin}`
    : channel.pinned_away_from !== null && `must leave ${channel.pinned_away_from}`;
  return chips(nodeLink(channel.owner), channel.owner_out_of_touch && pill("out of touch"), pin && quiet(pin));
}

const standbys = (channel) => (channel.standbys.length === 0 ? none() : chips(channel.standbys.map(({ node, state }) =>
  chips(nodeLink(node), toneOf(state) !== "good" && pill(state)))));

function load(use) {
  if (use === null) return unknown();
  return Object.entries(use).map(([name, used]) => `${short(used)} ${name}`).join(", ") || none();
}

const HASHES = 2 ** 64;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 }).format;

/** Where the range lies within its root, and its share of all the collection's keys. */
function range({ root, roots, first, last }) {
  const from = parseInt(first, 16) / HASHES;
  const width = Number(BigInt(`0x${last}`) - BigInt(`0x${first}`) + 1n) / HASHES;
  const part = make("span", { style: `margin-left: ${Math.min(98, 100 * from)}%; width: ${Math.max(2, 100 * width)}%` });
  return make("span.gauge", { title: `${root}/${roots}:${first}-${last}` },
    quiet(`root ${root}`), make("span.bar", part), percent(width / roots));
}

const channelLinks = (collection, numbers) =>
  numbers.map((number, i) => [i > 0 && ", ", link(channelHref(collection, number), number)]);

/** The other side of the channel's split or merge. */
function resize({ collection, channel, resize: under }) {
  if (under === null) return false;
  const isParent = under.parents.includes(channel);
  return quiet(isParent ? "into " : "from ", channelLinks(collection, isParent ? under.children : under.parents));
}

function channelTable(list, hasOwners) {
  const some = (has) => list.items.some(has);
  return paged(list, "No channel matches.", (c) => c.channel,
    ["Channel", (c) => link(channelHref(c.collection, c.channel), c.channel), "name"],
    ["State", (c) => chips(pills(c.states), resize(c))],
    some((c) => c.range !== null) && ["Keys", (c) => range(c.range), "load"],
    hasOwners && ["Owner", owner],
    some((c) => c.standbys.length > 0) && ["Standbys", standbys],
    some((c) => c.replicas > 0) && ["Routes", (c) => (c.is_routed ? outOf(c.routes, c.replicas) : none()), "number"],
    ["Version", (c) => whole(c.version), "number"],
    some((c) => Object.keys(c.load ?? {}).length > 0) && ["Load", (c) => (c.is_routed ? load(c.load) : none()), "number"]);
}

function replicaTable(list, gone) {
  const chip = (id) => make(gone.has(id) ? "a.chip.bad" : "a.chip", { href: nodeHref(id) }, id, gone.has(id) && " (out of touch)");
  const sets = (replica) => Object.entries(SETS).filter(([set]) => replica[set].length > 0).map(([set, text]) =>
    make("div.set", { "data-key": set }, text !== "" && quiet(`${text}: `), folded(replica[set].map(chip), NODES_IN_A_SET)));
  return paged(list, "None.", (r) => r.id,
    ["Replica", (r) => [r.id, " ", quiet(r.group)], "name"],
    ["State", (r) => pill(r.state)],
    ["Nodes", (r) => [sets(r), r.reason !== null && make("p.quiet", r.reason)], "first"],
    ["Served", (r) => outOf(r.served, r.wanted), "number"]);
}

export function collection({ body, explanation: explained }) {
  const { name, states, health, info } = body.collection;
  const only = (q) => withFilters({ q, "channels-page": null });
  return [
    heading([link("#/collections", "Collections")], name, pills(states)),
    make("div.tiles",
      tile("Channels", only(null), health.channels, null),
      partTile("Assignments served", only(null), health.served, health.wanted),
      info.owners && faultTile("Without an owner", only("no owner"), health.without_owner),
      info.loaded && faultTile("Without a route", only("no route"), health.without_route),
      health.standbys_wanted > 0 && partTile("Warm standbys", only("standbys"), health.standbys_warm, health.standbys_wanted),
      tile("Moves in flight", only("moving"), health.moving, null)),
    columns([
      card("Channels",
        [filterBox("q", "Number, owner or state"),
          choice("order", "Order", [["", "Trouble first"], ["number", "By number"], ["busiest", "Busiest first"],
            ...(info.elastic ? [["range", "By range"]] : [])])],
        channelTable(body.channels, info.owners)),
      body.replicas.total > 0 && card("Replicas", null, replicaTable(body.replicas, new Set(body.gone))),
      historyCard(body.history, href("/history", { collection: name })),
    ], [
      explanation(explained),
      body.moves.total > 0 && card("Moves in flight", null, moveTable(body.moves)),
      card("Settings", null, facts(
        ["Service", serviceLink(info.service)],
        info.elastic && ["Elastic", `${count(info.current_channels, "channel")} from ${count(info.channels, "root")}`,
          info.auto_split && quiet(`, split automatically up to ${whole(info.max_channels)}`)],
        info.reshard !== null && ["Resharding", `from ${whole(info.reshard.from)} to ${whole(info.reshard.to)} channels`],
        ["Replicas", info.loaded ? [info.replicas, quiet(`, set for the ${info.replicas_from}`)] : "not loaded"],
        ["Groups", info.groups.join(", "), quiet(`, set for the ${info.groups_from}`)],
        ["Segments", whole(info.segments), quiet(`, with ${whole(info.rows)} rows`)],
        ["Owners", info.owners ? `${info.on_restart} while their node restarts` : "none"],
        ["Standbys", info.standbys > 0 ? `${info.standbys} for each channel` : "none"],
        Object.keys(info.uses).length > 0 && ["Expected use", load(info.uses)])),
    ]),
  ];
}

function checkpoint({ checkpoint: text, checkpoint_hex: hex }) {
  if (hex === "") return none();
  const all = text ?? `0x${hex}`;
  if (all.length <= CHECKPOINT_SHOWN) return make("code", all);
  return make("details", make("summary", `${whole(hex.length / 2)} bytes`), make("code", all));
}

export function channel({ body, explanation: explained }) {
  const { channel } = body;
  return [
    heading([link("#/collections", "Collections"), collectionLink(channel.collection)],
      `${channel.collection}/${channel.channel}`, pills(channel.states), resize(channel)),
    columns([
      explanation(explained),
      assignmentCard(body.assignments, ["Node", (a) => nodeLink(a.node), "name"]),
      historyCard(body.history, href("/history", { collection: channel.collection, channel: channel.channel })),
    ], [
      card("State", null, facts(
        ["Service", serviceLink(body.service)],
        channel.range !== null && ["Keys", range(channel.range), make("code", `${channel.range.first}-${channel.range.last}`)],
        body.succeeds?.length > 0 && ["Succeeds", channelLinks(channel.collection, body.succeeds)],
        body.has_owners && ["Owner", owner(channel)],
        body.has_owners && ["Token", channel.token ?? none()],
        body.has_owners && ["Standbys", standbys(channel)],
        body.has_owners && channel.is_routed && ["Load", load(channel.load)],
        channel.is_routed && ["Complete routes", outOf(channel.routes, channel.replicas)],
        ["Segments", whole(body.segments), quiet(`, with ${whole(body.rows)} rows`)],
        ["Version", whole(channel.version)],
        ["Checkpoint", checkpoint(body)])),
    ]),
  ];
}
