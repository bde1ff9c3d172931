// Follows the feed by long poll. A reader that asks for each page is never sent more than it can
// take, and holds none of the browser's few connections while its tab is hidden.

/** @import { ApiError } from './api.js' */
/** @import { FeedPage } from './types.js' */
import { get, withQuery } from './api.js';
import { loadSample, loadWhole } from './listing.js';
import { ClusterRecord } from './record.js';

/** An idle feed is confirmed once a second, so this is two confirmations missed. */
const STALE_AFTER_MS = 3500;
const RETRY_MS = 500;
/** Pauses between polls, in which a storm of changes gathers into one page. */
const PAUSE_MS = 100;
const HIDDEN_PAUSE_MS = 2000;

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Feed {
  record = new ClusterRecord();
  /** The record is all there, and not a sample that stands in while it loads. */
  whole = false;
  /** The state that a reset is bringing, shown only once it is complete. @type {ClusterRecord | undefined} */
  staged;
  /** When the record was last known to be current, by this computer's clock. */
  currentAt = 0;
  /** Why the last poll failed. @type {ApiError | undefined} */
  error;
  #cursor = '';
  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  get stale() {
    return this.whole ? Date.now() - this.currentAt > STALE_AFTER_MS : this.error !== undefined;
  }

  /** Runs for as long as the page is open. */
  async follow() {
    for (;;) {
      let pause = RETRY_MS;
      try {
        // After a failure, an answer at once ends the stale notice sooner.
        const wait = document.hidden || this.error ? '0s' : '1s';
        /** @type {FeedPage} */
        const page = await get(withQuery('v1/changes', { cursor: this.#cursor, kind: this.#cursor ? '' : 'members,roles,events', wait }));
        this.#take(page);
        pause = page.more ? 0 : document.hidden ? HIDDEN_PAUSE_MS : PAUSE_MS;
      } catch (error) {
        await this.#recover(/** @type {ApiError} */ (error));
      }
      this.#changed();
      if (pause) await sleep(pause);
    }
  }

  /** @param {FeedPage} page */
  #take(page) {
    if (page.reset) this.staged = new ClusterRecord();
    if (page.reset && page.partial && !this.whole) this.#showSample();
    const record = this.staged ?? this.record;
    for (const change of page.changes) record.apply(change);
    if (!page.partial) {
      if (this.staged || !page.more) this.currentAt = Date.now();
      this.record = record;
      this.staged = undefined;
      this.whole = true;
    }
    this.#cursor = page.cursor;
    this.error = undefined;
  }

  async #showSample() {
    // The feed reports the same trouble that would make this fail.
    const sample = await loadSample().catch(() => undefined);
    if (sample && !this.whole) this.record = sample;
    this.#changed();
  }

  /** @param {ApiError} error */
  async #recover(error) {
    this.error = error;
    // Another cluster now answers at this address.
    if (error.reason === 'WRONG_CLUSTER') this.#cursor = '';
    if (error.reason !== 'NO_QUORUM' || this.whole) return;
    // A node without a leader serves no feed, but can still tell what it last knew.
    this.#changed();
    const last = await loadWhole().catch(() => undefined);
    if (last) Object.assign(this, last, { whole: true });
  }
}
