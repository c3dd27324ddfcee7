// How old the data is, and how far it can be trusted.

/** Data that is older than this is not called healthy, whether or not a request has failed. */
const STALE_MS = 4000;

/** One clock may be set back, and the other may stop while the computer sleeps, so both are read. */
export const moment = () => [Date.now(), performance.now()];

let latest = null;
let failure = null;
/** The latest response that a leader had confirmed. */
let confirmed = null;

/** `asked` is the moment of the request. Time in transit counts as age, so that the age is never understated. */
export function received(head, asked) {
  latest = { head, asked };
  failure = null;
  if (head.status.leader !== null) confirmed = latest;
}

/** `status` is that of the response, if there was one. */
export function failed(message, status) {
  failure = { message, refused: status === 401 || status === 403, answered: status !== undefined };
}

const ageOf = (data) => data && data.head.age_ms + Math.max(...moment().map((now, i) => now - data.asked[i]));

export function freshness() {
  const head = latest?.head ?? null;
  const ageMs = ageOf(latest);
  const stale = head === null || ageMs > STALE_MS || failure !== null;
  const sure = !stale && head.unknown === null && head.trouble === null;
  return { head, ageMs, confirmedMs: ageOf(confirmed), stale, failure, sure };
}
