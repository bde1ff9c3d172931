/** @import { ApiError } from './api.js' */
import { get } from './api.js';

const REFRESH_MS = 1000;

/**
 * A Lookup holds the answer to one request for what the feed does not carry. It asks again only
 * while it is being read, so what is not on the screen costs nothing.
 * @template T
 */
export class Lookup {
  /** The last answer, kept through failures. @type {T | undefined} */
  value;
  /** Why the last request failed. @type {ApiError | undefined} */
  error;
  /** The value answers an earlier path. */
  superseded = false;
  #path = '';
  #dueAt = 0;
  #request = new AbortController();
  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  /**
   * Returns what is known now, and asks the node if that is due.
   * @param {string} path
   */
  read(path) {
    if (path !== this.#path) {
      this.#path = path;
      this.superseded = true;
      this.error = undefined;
      this.refresh();
    } else if (performance.now() >= this.#dueAt) {
      this.refresh();
    }
    return this.value;
  }

  async refresh() {
    this.#request.abort();
    const { signal } = (this.#request = new AbortController());
    this.#dueAt = Infinity;
    let answer, error;
    try {
      answer = await get(this.#path, signal);
    } catch (failure) {
      error = /** @type {ApiError} */ (failure);
    }
    if (signal.aborted) return;
    if (answer || this.superseded) this.value = answer;
    this.error = error;
    this.superseded = false;
    // Each listing with further pages makes the node keep a revision, so none is repeated unasked.
    if (!answer?.nextPageToken) this.#dueAt = performance.now() + REFRESH_MS;
    this.#changed();
  }
}
