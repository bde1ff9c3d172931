/** @import { Counts, Health, Quorum, Status } from './types.js' */
/** @import { ClusterRecord } from './record.js' */
import { nodeNow } from './api.js';
import { Feed } from './feed.js';
import { Lookup } from './lookup.js';
import { STATES, noCounts } from './record.js';

/**
 * All that is known of the cluster at one moment.
 * @typedef {object} Cluster
 * @property {number} now By the node's clock.
 * @property {Feed} feed
 * @property {ClusterRecord} record
 * @property {[string, Counts][]} groups The worst first.
 * @property {Counts} counts
 * @property {Status} [status]
 * @property {Quorum} [quorum]
 * @property {Error} [quorumError]
 * @property {Health} [health]
 */

/** @param {[string, Counts][]} groups */
function takeCensus(groups) {
  const counts = noCounts();
  for (const [, group] of groups) for (const state of STATES) counts[state] += group[state];
  return { counts, groups: groups.sort(([a, x], [b, y]) => y.dead - x.dead || y.suspect - x.suspect || (a < b ? -1 : 1)) };
}

/**
 * Starts following the cluster, and returns the function that tells what is known.
 * @param {() => void} changed
 * @returns {() => Cluster}
 */
export function watchCluster(changed) {
  const feed = new Feed(changed);
  /** @type {Lookup<Status>} */
  const statusLookup = new Lookup(changed);
  /** @type {Lookup<Quorum>} */
  const quorumLookup = new Lookup(changed);
  /** @type {Lookup<Health>} */
  const healthLookup = new Lookup(changed);
  feed.follow();

  return () => {
    const status = statusLookup.read('v1/status?stale=true');
    // There may be thousands of groups, and a frame is drawn for each page of the feed.
    const { groups, counts } = feed.record.derive('census', feed.whole ? 'whole' : status?.revision ?? '', () =>
      takeCensus(feed.whole ? [...feed.record.groups] : Object.entries(status?.groups ?? {})));
    return {
      now: nodeNow(), feed, record: feed.record, groups, counts, status,
      quorum: quorumLookup.read('v1/quorum'), quorumError: quorumLookup.error, health: healthLookup.read('healthcheck'),
    };
  };
}
