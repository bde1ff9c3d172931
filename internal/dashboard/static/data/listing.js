// Builds a record from stale reads, for when the feed has not brought one.

import { get, withQuery } from './api.js';
import { ClusterRecord } from './record.js';

const SAMPLE_SIZE = 100;
const LARGEST_PAGE = 10_000;

/** Loads enough for the first screen of a large cluster: what is wrong, and the start of each list. */
export async function loadSample() {
  const params = { stale: true, pageSize: SAMPLE_SIZE };
  const pages = await Promise.all([
    ...['dead', 'suspect', 'alive'].map((state) => get(withQuery('v1/members', { ...params, state }))),
    get(withQuery('v1/roles', params)),
    get(withQuery('v1/events', { ...params, newestFirst: true })),
  ]);
  const record = new ClusterRecord();
  for (const { members, roles, events } of pages) record.apply({ members, roles, events: events?.reverse() });
  return record;
}

/** Loads all that the node knows, and says when that was current. */
export async function loadWhole() {
  const record = new ClusterRecord();
  let currentAt = Date.now();
  for (const path of ['v1/members', 'v1/roles', 'v1/events']) {
    let pageToken = '';
    do {
      const page = await get(withQuery(path, { stale: true, pageSize: LARGEST_PAGE, pageToken }));
      record.apply(page);
      currentAt = Math.min(currentAt, Date.now() - 1000 * parseFloat(page.age ?? '0s'));
      pageToken = page.nextPageToken;
    } while (pageToken);
  }
  return { record, currentAt };
}
