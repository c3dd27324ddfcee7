// The first page, and the verdict and the alarms that every page has.

import { blockerCard, historyCard, moveTable } from "./activity.js";
import { href } from "./address.js";
import { collectionTable } from "./collections.js";
import { make } from "./dom.js";
import { nodeTable, strip } from "./nodes.js";
import {
  card, columns, count, duration, faultTile, link, none, partTile, pill, quiet, sentences, table, tile,
  unseenHeading, whole,
} from "./parts.js";
import { serviceTable } from "./services.js";

const silentMembers = (status) => status.members.filter((member) => member.role === "unreachable").length;

/** The worst that is so, and its tone. Only fresh data that the leader has confirmed can be called healthy. */
export function verdict({ head, stale, failure }) {
  if (failure?.refused) return ["Not signed in", "bad"];
  if (head === null) return failure ? ["No data", "bad"] : ["Connecting", "plain"];
  if (stale) return ["Out of date", "bad"];
  const { status, health } = head;
  if (status.leader === null) return ["No leader", "bad"];
  if (head.unknown !== null || head.trouble !== null) return ["Health unknown", "warn"];
  if (health.without_owner > 0) return [`${count(health.without_owner, "channel")} without an owner`, "bad"];
  if (health.without_route > 0) return [`${count(health.without_route, "channel")} without a route`, "bad"];
  if (head.nodes_out_of_touch > 0) return [`${count(head.nodes_out_of_touch, "node")} out of touch`, "bad"];
  if (health.failing > 0) return [`${count(health.failing, "load")} failing`, "bad"];
  if (silentMembers(status) > 0) return [`${count(silentMembers(status), "member")} not answering`, "warn"];
  if (health.moving > 0) return ["Moving", "busy"];
  if (!status.settled) return ["Waiting", "warn"];
  return status.nodes_up < status.nodes ? [`Settled, with ${count(status.nodes - status.nodes_up, "node")} down`, "warn"] : ["Healthy", "good"];
}

/** They hold no running figure, since a screen reader reads them out at each change. */
export function alarms({ head, stale, failure }) {
  const alarm = (tone, title, ...text) => make(`p.alarm.${tone}`, { "data-key": title }, make("b", title), " ", text);
  const old = head !== null && " What is shown may no longer be true.";
  if (failure?.refused) {
    return alarm("bad", `${failure.message}.`, link(`?sign-in${location.hash}`, "Sign in"),
      " with any user name, and a token as the password.", old);
  }
  if (failure?.answered) return alarm("bad", "This member refused the request.", `${failure.message}.`, old);
  if (failure || (head !== null && stale)) {
    const others = head?.status.members.filter((member) => member.id !== head.member && member.address !== "") ?? [];
    const other = ({ id, address }) => [" ", link(`${location.protocol}//${address}/${location.hash}`, id)];
    return alarm("bad", head === null ? "This member does not answer." : `Member ${head.member} does not answer in time.`, old,
      others.length > 0 && [" Try another:", others.map(other)]);
  }
  if (head === null) return [];
  if (head.status.leader === null) {
    return alarm("bad", `Member ${head.member} has no leader, or cannot catch up with it.`,
      "This is its last copy of the state, which may be of any age, and ",
      `what is served is unknown. Without a quorum, owners stop within ${duration(head.lease_ms)} and readers serve on. `,
      head.trouble !== null && quiet(`(${head.trouble})`));
  }
  return [
    head.trouble !== null && alarm("warn", `Member ${head.member} is not ready, so its state may be behind.`, head.trouble),
    head.unknown !== null && alarm("warn", "It is not known which nodes can be reached.", head.unknown),
    head.nodes_out_of_touch > 0 && alarm("warn", "Some nodes are out of touch.",
      `They may be dead, so what they hold does not count as served. It moves when their leases of ${duration(head.lease_ms)} end. `,
      link(href("/nodes", { q: "out of touch" }), "Show them")),
  ];
}

const memberTable = ({ members }) =>
  table(members, (member) => member.id,
    ["Member", (member) => member.id, "name"],
    ["Role", (member) => pill(member.role)],
    members.some((member) => member.zone !== null) && ["Zone", (member) => member.zone ?? none()],
    ["Address", (member) => quiet(member.address)],
    ["Applied", (member) => whole(member.applied), "number"]);

export function overview({ head, body }) {
  const { status, health } = head;
  const warnings = [...status.warnings, ...(status.balance_paused ? ["balancing is paused"] : [])];
  const all = (to) => link(to, "Filter");
  return [
    unseenHeading("Overview"),
    make("div.tiles",
      partTile("Members answering", "#/", status.members.length - silentMembers(status), status.members.length),
      partTile("Nodes in touch", "#/nodes", head.nodes_reachable, status.nodes),
      partTile("Assignments served", "#/collections", health.served, health.wanted),
      faultTile("Without an owner", href("/collections", { q: "no owner" }), health.without_owner),
      faultTile("Without a route", href("/collections", { q: "no route" }), health.without_route),
      health.standbys_wanted > 0 && partTile("Warm standbys", "#/services", health.standbys_warm, health.standbys_wanted),
      tile("Moves in flight", "#/moves", health.moving, null),
      health.failing > 0 && faultTile("Loads failing", href("/collections", { q: "failing" }), health.failing)),
    columns([
      status.services.length > 1 && card("Services", null, serviceTable(body.services, false)),
      card("Nodes", all("#/nodes"), strip(body.strip), nodeTable(body.nodes, false)),
      card("Collections", all("#/collections"), collectionTable(body.collections, false)),
    ], [
      card("Members", null, memberTable(status)),
      warnings.length > 0 && card("Warnings", null, sentences(warnings)),
      card("Moves in flight", all("#/moves"), moveTable(body.moves)),
      blockerCard(body.blockers),
      historyCard(body.history, "#/history"),
    ]),
  ];
}
