// Requests to the node that served the page, and the access token that they carry.

const TOKEN_KEY = 'rollcall-token';
const TIMEOUT_MS = 8000;
/** The Date header has whole seconds and arrives late, so a smaller difference says nothing. */
const NOTICEABLE_SKEW_MS = 3000;

export class ApiError extends Error {
  /**
   * @param {number} status The HTTP status, or 0 if the API did not answer.
   * @param {string} reason
   * @param {string} message
   */
  constructor(status, reason, message) {
    super(message);
    this.status = status;
    this.reason = reason;
  }
}

/** The requests that wait for a token. @type {((value?: unknown) => void)[]} */
const waiting = [];

export const access = {
  /** The API has answered 401 to the token in use, or to none. */
  refused: false,
  token: () => sessionStorage.getItem(TOKEN_KEY) ?? '',
  /** @param {string} token */
  use(token) {
    sessionStorage.setItem(TOKEN_KEY, token);
    access.refused = false;
    for (const resume of waiting.splice(0)) resume();
  },
};

let skewMs = 0;

/** The time by the node's clock, against which the record's times make sense. */
export const nodeNow = () => Date.now() + skewMs;

/**
 * Returns a path with those of the parameters that are set.
 * @param {string} path
 * @param {Record<string, string | number | boolean>} params
 */
export function withQuery(path, params) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, v]) => v).map(([k, v]) => [k, String(v)])));
  return query ? `${path}?${query}` : path;
}

/**
 * Fetches a message, or throws an ApiError. After a 401 it waits for a token and asks again.
 * Paths are relative, so a proxy may add a prefix.
 * @param {string} path
 * @param {AbortSignal} [cancel]
 * @returns {Promise<any>}
 */
export async function get(path, cancel) {
  if (access.refused) await new Promise((resume) => waiting.push(resume));
  const token = access.token();
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  let response, body;
  try {
    response = await fetch(path, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      cache: 'no-store',
      signal: cancel ? AbortSignal.any([cancel, timeout]) : timeout,
    });
    if (response.status === 401) {
      access.refused ||= token === access.token();
      return get(path, cancel);
    }
    body = await response.json();
  } catch {
    throw new ApiError(0, '', response && !response.ok ? `a proxy answered ${response.status}` : 'the node does not answer');
  }
  const skew = Date.parse(response.headers.get('Date') ?? '') - Date.now();
  skewMs = Math.abs(skew) > NOTICEABLE_SKEW_MS ? skew : 0;
  // A failing health check is a report like any other, though its status is 503.
  if (response.ok || body?.isHealthy === false) return body;
  throw new ApiError(response.status, body?.reason ?? '', body?.message ?? `the answer was ${response.status}`);
}
