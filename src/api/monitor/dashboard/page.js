// Polls the member and draws the page. Users' text only ever becomes text nodes.

const POLL_MS = 2000;
const TIMEOUT_MS = 10000;
const NODES_AT_FIRST = 20;
const NODES_IN_A_SET = 12;
const TONES = {
  leader: "good", up: "good", serving: "good", loading: "busy", learner: "busy",
  draining: "warn", drained: "warn", cordoned: "warn", waiting: "warn", retiring: "warn", releasing: "warn",
  down: "bad", unreachable: "bad",
};

const byId = (id) => document.getElementById(id);
const whole = new Intl.NumberFormat("en").format;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const byName = new Intl.Collator("en", { numeric: true }).compare;

/** `make("td.name", ...)` is a `td` of class `name`. Children that are false or null are left out. */
function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.flat(2).filter((child) => child !== false && child !== null));
  return element;
}

function makeSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

const pill = (word, tone = TONES[word] ?? "plain") => make(`span.pill.${tone}`, word);
const quiet = (text) => make("p.quiet", text);
const table = (heads, rows) =>
  make("table", make("thead", make("tr", heads.map((head) => make("th", head)))), make("tbody", rows));

function list({ items, total }, draw, none) {
  if (total === 0) return quiet(none);
  const rest = total - items.length;
  return [...items.map(draw), ...(rest > 0 ? [make("p.quiet.more", `and ${whole(rest)} more`)] : [])];
}

const drawn = new Map();

/** Redraws a part only if its data changed, so that selections and tooltips survive a poll. */
function update(id, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  byId(id).replaceChildren(...[draw(data)].flat());
}

function verdict({ status, moves }) {
  if (status.leader === null) return pill("No leader", "bad");
  if (status.settled) return pill("Settled", "good");
  return moves.total > 0 ? pill("Moving", "busy") : pill("Waiting", "warn");
}

function totals({ status, nodes, moves, failing, served, wanted }) {
  const total = (name, value, of, tone = "plain") =>
    make(`div.total.${tone}`, quiet(name), make("b", value), of !== null && make("span.quiet", `of ${whole(of)}`));
  const part = (name, n, of) => total(name, whole(n), of, n < of ? "warn" : "plain");
  return [
    part("Members answering", status.members.filter((m) => m.role !== "unreachable").length, status.members.length),
    part("Nodes up", nodes.filter((node) => node.state !== "down").length, nodes.length),
    part("Assignments served", served, wanted),
    total("Moves in flight", whole(moves.total), null),
    total("Loads failing", whole(failing), null, failing > 0 ? "bad" : "plain"),
  ];
}

const members = (all) =>
  table(["Member", "Role", "Address", "Applied"], all.map((member) =>
    make("tr", make("td.name", member.id), make("td", pill(member.role)),
      make("td.quiet", member.address), make("td.number", whole(member.applied)))));

/** A node's load per unit of capacity: rows if the cluster has any, and otherwise channels. */
function measure(nodes) {
  return nodes.some((node) => node.rows > 0)
    ? { unit: "Rows", of: (node) => node.rows / node.capacity }
    : { unit: "Channels", of: (node) => (node.owners + node.readers) / node.capacity };
}

const most = (nodes, of) => nodes.reduce((top, node) => Math.max(top, of(node)), 0) || 1;
const labels = (node) => Object.entries(node.labels).map(([key, value]) => `${key}=${value}`);
const states = (node) => [node.drained ? "drained" : node.state, ...(node.cordoned ? ["cordoned"] : [])];
const pool = (node) =>
  [node.service !== "default" && node.service, node.streaming ? "streaming" : node.group].filter(Boolean).join(" / ");

function matching(nodes, filter) {
  const words = filter.toLowerCase().split(/\s+/);
  return nodes.filter((node) => {
    const text = [node.id, pool(node), ...states(node), ...labels(node)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

/** Every node as one thin bar, for when there are too many to list. */
function skyline(nodes) {
  if (nodes.length <= NODES_AT_FIRST) return [];
  const { unit, of } = measure(nodes);
  const top = most(nodes, of);
  const width = nodes.length > 200 ? 1 : 0.8;
  const bars = nodes.toSorted((a, b) => of(b) - of(a)).map((node, x) => {
    const height = Math.max(of(node) / top, node.state === "up" ? 0.02 : 0.12);
    return makeSvg("rect", { x, y: 1 - height, width, height, class: node.state },
      makeSvg("title", {}, `${node.id}: ${states(node).join(", ")}, ${count(node.rows, "row")}, ${count(node.owners, "owner")}`));
  });
  const frame = { class: "skyline", viewBox: `0 0 ${nodes.length} 1`, preserveAspectRatio: "none" };
  return [makeSvg("svg", frame, ...bars), quiet(`${unit} for capacity on ${count(nodes.length, "node")}, fullest first`)];
}

function gauge(parts, text) {
  const fills = Object.entries(parts).map(([kind, share]) => {
    const fill = make(`span.${kind}`);
    fill.style.width = `${100 * share}%`;
    return fill;
  });
  return make("td", make("div.gauge", make("div.bar", fills), make("span.number", text)));
}

function nodeRow(node, leaving, topRows, topChannels) {
  const share = (n, top) => n / node.capacity / top;
  const name = make("td.name", node.id);
  name.title = `${node.address} ${node.roles.join(", ")}; capacity ${node.capacity}; ${count(node.segments, "segment")}`;
  return make("tr", name,
    make("td", make("div.chips", states(node).map((state) => pill(state)),
      leaving > 0 && make("span.quiet", `${whole(leaving)} to hand over`))),
    make("td.quiet", pool(node)),
    gauge({ owners: share(node.owners, topChannels), readers: share(node.readers, topChannels) },
      `${node.owners} + ${node.readers}`),
    gauge({ rows: share(node.rows, topRows) }, short(node.rows)),
    make("td", make("div.chips", labels(node).map((label) => make("span.chip", label)))));
}

let nodesShown = NODES_AT_FIRST;

function nodeTable({ nodes, leaving, filter, order, limit }) {
  const found = matching(nodes, filter);
  if (found.length === 0) return quiet(nodes.length ? "No node matches." : "No node has joined yet.");
  const { of } = measure(nodes);
  // In a long list, nodes that need attention come first.
  const trouble = (node) => Number(found.length > NODES_AT_FIRST && states(node).join() !== "up");
  const first = {
    fullest: (a, b) => of(b) - of(a),
    emptiest: (a, b) => of(a) - of(b),
  }[order] ?? ((a, b) => trouble(b) - trouble(a));
  const topRows = most(nodes, (node) => node.rows / node.capacity);
  const topChannels = most(nodes, (node) => (node.owners + node.readers) / node.capacity);
  const rows = found.sort((a, b) => first(a, b) || byName(a.id, b.id)).slice(0, limit);
  const counts = new Map(Object.entries(leaving));
  const channels = [make("span.key.owners"), "Owners + ", make("span.key.readers"), "readers"];
  const parts = [table(["Node", "State", "Group", channels, [make("span.key.rows"), "Rows"], "Labels"],
    rows.map((node) => nodeRow(node, counts.get(node.id), topRows, topChannels)))];
  if (rows.length < found.length) {
    const more = make("button", "Show more");
    more.onclick = () => { nodesShown *= 5; drawNodes(); };
    parts.push(make("p.quiet.more", `${whole(rows.length)} of ${count(found.length, "node")}`, more));
  }
  return parts;
}

function nodeSet(replica, set) {
  const names = replica[set].toSorted(byName);
  if (names.length === 0) return [];
  const rest = names.slice(NODES_IN_A_SET);
  const more = rest.length > 0 && Object.assign(make("span.quiet", `+${whole(rest.length)}`), { title: rest.join(" ") });
  const chip = (name) => make(`span.chip.${set.slice(0, 2)}`, name);
  return [make("span.set", set.replace("_", " ")), ...names.slice(0, NODES_IN_A_SET).map(chip), more];
}

const replica = (one) =>
  make("div.replica",
    make("span", `Replica ${one.id} `, make("span.quiet", one.group)), pill(one.state),
    make("div.chips", ["rw", "ro", "rw_streaming", "ro_streaming"].map((set) => nodeSet(one, set)),
      one.reason && make("span.quiet", one.reason)),
    make("span.quiet.number", `${whole(one.served)} of ${whole(one.wanted)} served`));

function collection({ info, replicas }) {
  const size = [count(info.channels, "channel"), count(info.segments, "segment"), `${short(info.rows)} rows`];
  if (!info.loaded) size.push("not loaded");
  return make("div.collection",
    make("div.line", make("h3", info.name), make("span.quiet", size.join(" · "))), replicas.map(replica));
}

function move({ kind, collection, channel, segment, replica, from, to }) {
  const what = segment === null ? `${kind} of channel ${channel}` : `segment ${segment}`;
  const path = to === null ? `leaving ${from}` : `${from ?? "new"} → ${to}`;
  return make("div.item.line",
    make("span", make("b", collection), ` ${what}`, replica !== null && make("span.quiet", ` replica ${replica}`)),
    pill(path, to === null ? "warn" : "busy"));
}

function blockers(all) {
  if (all === null) return quiet("Only the leader knows, and it has not answered.");
  return all.length ? all.map((sentence) => make("p.item", sentence)) : quiet("Nothing is blocked.");
}

const event = ({ at_ms, message, reason }) =>
  make("div.item",
    make("div.line", make("span", message), make("span.quiet", new Date(at_ms).toLocaleTimeString("en-GB"))),
    reason !== "" && quiet(reason));

let latest = null;

function drawNodes() {
  if (latest === null) return;
  const { nodes, leaving } = latest;
  const view = { nodes, leaving, filter: byId("node").value, order: byId("order").value, limit: nodesShown };
  update("skyline", matching(view.nodes, view.filter), skyline);
  update("nodes", view, nodeTable);
}

function draw(data) {
  const { status } = data;
  const paused = status.balance_paused ? " · balancing paused" : "";
  update("verdict", [status.leader, status.settled, data.moves.total], () => verdict(data));
  byId("where").textContent = `cluster ${status.cluster_id} · as member ${data.member} sees it${paused}`;
  byId("totals").replaceChildren(...totals(data));
  update("members", status.members, members);
  drawNodes();
  update("collections", data.collections, (found) => list(found, collection, "No collection."));
  update("blocked", data.blockers, blockers);
  update("moves", data.moves, (found) => list(found, move, "Nothing is moving."));
  update("events", data.events, (all) => (all.length ? all.map(event) : quiet("Nothing has happened yet.")));
}

function raise(text) {
  byId("alarm").textContent = text ?? "";
  byId("alarm").hidden = text === null;
}

let timer;
let polls = 0;

async function poll() {
  clearTimeout(timer);
  const mine = ++polls;
  // Built from parts, because `fetch` refuses an address that carries a user name and password.
  const url = new URL("dashboard/data", location.origin + location.pathname);
  url.searchParams.set("collection", byId("collection").value.trim());
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(await response.text());
    const data = await response.json();
    if (mine !== polls) return;
    draw((latest = data));
    raise(data.trouble === null ? null : `This member is not ready, so the page may be out of date: ${data.trouble}`);
    document.body.classList.remove("stale");
  } catch (error) {
    if (mine !== polls) return;
    raise(`No answer from this member (${error.message.trim()}). Trying again.`);
    document.body.classList.add("stale");
  }
  timer = setTimeout(() => document.hidden || poll(), POLL_MS);
}

// The filters live in the address, so that a view can be bookmarked and passed on.
const saved = new URLSearchParams(location.hash.slice(1));
for (const [id, react] of Object.entries({ node: drawNodes, order: drawNodes, collection: poll })) {
  if (saved.has(id)) byId(id).value = saved.get(id);
  byId(id).addEventListener("input", () => {
    saved.set(id, byId(id).value);
    location.replace(`#${saved}`);
    nodesShown = NODES_AT_FIRST;
    react();
  });
}
document.addEventListener("visibilitychange", () => document.hidden || poll());
poll();
