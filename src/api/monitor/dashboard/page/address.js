// The part of the address after `#`, which holds the page, its filters and its page numbers:
// `#/nodes?q=draining`, `#/nodes/w1`, `#/collections/shop%2Forders` and `#/collections/orders/7`.

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** `subject` is what the path says, in the names that the member takes. */
export function address() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const [view = "overview", name, channel] = path.split("/").filter(Boolean).map(decode);
  let subject = { view };
  if (view === "nodes" && name) subject = { view: "node", node: name };
  if (view === "collections" && name) subject = { view: "collection", collection: name };
  if (view === "collections" && channel) subject = { view: "channel", collection: name, channel };
  return { path, tab: view, subject, filters: Object.fromEntries(new URLSearchParams(query)) };
}

/** Filters that are empty or null are left out. */
export function href(path, filters = {}) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value !== "" && value != null));
  return `#${path || "/"}${query.size > 0 ? "?" : ""}${query}`;
}

/** The present page, with some of its filters changed. */
export function withFilters(changes) {
  const { path, filters } = address();
  return href(path, { ...filters, ...changes });
}

export const nodeHref = (id) => `#/nodes/${encodeURIComponent(id)}`;
export const collectionHref = (name) => `#/collections/${encodeURIComponent(name)}`;
export const channelHref = (collection, channel) => `${collectionHref(collection)}/${channel}`;

/** Release 1 had one page, with addresses such as `#node=w7&order=fullest`. */
export function upgradeOldAddress() {
  if (!/^#(node|order|collection)=/.test(location.hash)) return;
  const { node, order, collection } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const target = collection && !node ? href("/collections", { q: collection }) : href("/nodes", { q: node, order });
  history.replaceState(null, "", target);
}
