// How old the data is, and how far it can be trusted.

/** Data that is older than this is not called healthy, whether or not a request has failed. */
const STALE_MS = 4000;

/** One clock may be set back, and the other may stop while the computer sleeps, so both are read. */
export const moment = () => [Date.now(), performance.now()];

let latest = null;
let failure = null;

/** `asked` is the moment of the request. Time in transit counts as age, so that the age is never understated. */
export function received(head, asked) {
  latest = { head, asked };
  failure = null;
}

/** `status` is that of the response, if there was one. */
export function failed(message, status) {
  failure = { message, refused: status === 401 || status === 403, answered: status !== undefined };
}

export function freshness() {
  const head = latest?.head ?? null;
  const ageMs = latest && head.age_ms + Math.max(...moment().map((now, i) => now - latest.asked[i]));
  const stale = head === null || ageMs > STALE_MS || failure !== null;
  return { head, ageMs, stale, failure, sure: !stale && head.unknown === null && head.trouble === null };
}
