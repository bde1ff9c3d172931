// Decides what is wrong with the cluster, and why. The thresholds are those of the alert rules.

/** @import { Cluster } from './cluster.js' */
/** @import { Member } from './types.js' */
import { href } from './routes.js';
import { ago, count, groupName, list, number, sentence } from './words.js';

/** @typedef {{tone: 'bad' | 'warn', title: string, why: string, href?: string}} Problem */
/** @typedef {{tone: 'bad' | 'warn' | 'ok' | 'idle', headline: string, detail: string, problems: Problem[]}} Verdict */

export const LAG_LIMIT = 1000;
/** More problems of one kind than this are told as one. */
const NAMED = 3;

/** @param {Cluster} cluster @returns {Verdict} */
export function judge(cluster) {
  const { feed, counts, quorum } = cluster;
  const problems = [
    ...quorumProblems(cluster), ...checkProblems(cluster), ...groupProblems(cluster),
    ...memberProblems(cluster, 'dead'), ...roleProblems(cluster), ...memberProblems(cluster, 'suspect'),
  ].sort((a, b) => Number(b.tone === 'bad') - Number(a.tone === 'bad'));
  if (feed.stale) return { ...outage(cluster), problems };
  const [worst] = problems;
  if (worst) {
    const rest = problems.length > 1 ? `, and ${count(problems.length - 1, 'more problem')}` : '';
    return { tone: worst.tone, headline: worst.title + rest, detail: '', problems };
  }
  if (!feed.whole || !quorum) return { tone: 'idle', headline: 'Checking the cluster…', detail: '', problems };
  const members = counts.alive ? `${count(counts.alive, 'member')} alive, none suspect or dead.` : 'No member is registered.';
  return { tone: 'ok', headline: 'All is well', detail: `${members} Node ${quorum.leaderId} leads ${count(quorum.voters.length, 'voter')}.`, problems };
}

/** Says why the feed has stopped. @param {Cluster} cluster @returns {Omit<Verdict, 'problems'>} */
function outage({ feed: { error } }) {
  if (!error) return { tone: 'warn', headline: 'Waiting for this node', detail: 'It is slow to answer, or this page is catching up.' };
  if (error.status === 0) {
    return { tone: 'bad', headline: 'This node is not answering', detail: 'It is down, or cannot be reached from here. The cluster may be well: open the dashboard of another node.' };
  }
  if (error.reason === 'NO_QUORUM') {
    return { tone: 'bad', headline: 'This node has no leader', detail: 'A majority of voters is down, or this node is cut off from them. Until there is a leader it takes no writes, and no lease is renewed through it.' };
  }
  return { tone: 'bad', headline: 'This node refuses to send changes', detail: sentence(error.message) };
}

/** @param {Cluster} cluster @returns {Generator<Problem>} */
function* quorumProblems({ quorum, quorumError, feed, now }) {
  if (quorumError && !feed.error && !feed.stale) yield { tone: 'warn', title: 'The state of the quorum is unknown', why: sentence(quorumError.message) };
  if (!quorum || quorumError || feed.stale) return; // An old margin would reassure falsely.
  const last = quorum.failuresTolerated < 1;
  const margin = last ? 'One more failure loses the quorum.' : `The quorum can take ${count(quorum.failuresTolerated, 'more failure')}.`;
  for (const voter of quorum.voters) {
    if (!voter.reachable) {
      const heard = voter.lastFetch ? `The leader last heard from ${voter.address} ${ago(voter.lastFetch, now)}.` : `The leader has not heard from ${voter.address}.`;
      yield { tone: last ? 'bad' : 'warn', title: `Node ${voter.id} is unreachable`, why: `${heard} ${margin}` };
    } else if (Number(voter.lag) > LAG_LIMIT) {
      yield { tone: 'warn', title: `Node ${voter.id} lags`, why: `It is ${number(voter.lag)} log entries behind the leader.` };
    }
  }
  const lost = quorum.observers.filter((observer) => !observer.reachable).map((observer) => String(observer.id));
  if (lost.length) yield { tone: 'warn', title: `${count(lost.length, 'observer')} unreachable`, why: `The leader does not hear from node ${some(lost)}. The quorum is not affected.` };
}

/** @param {Cluster} cluster @returns {Generator<Problem>} */
function* checkProblems({ health }) {
  for (const [name, check] of Object.entries(health?.details ?? {})) {
    if (check.isHealthy) continue;
    if (name === 'links') yield { tone: 'warn', title: 'A link is in trouble', why: sentence(check.reason ?? ''), href: href('links') };
    else yield { tone: 'bad', title: `This node fails its ${name} check`, why: sentence(check.reason ?? '') };
  }
}

/** @param {Cluster} cluster @returns {Generator<Problem>} */
function* groupProblems({ groups }) {
  const down = groups.filter(([name, counts]) => name && counts.dead > 0 && counts.alive === 0);
  if (down.length > NAMED) {
    yield { tone: 'bad', title: `${number(down.length)} groups have no member alive`, why: `They are ${some(down.map(([name]) => name))}.`, href: href('members', '', { state: 'dead' }) };
    return;
  }
  for (const [group, counts] of down) {
    yield { tone: 'bad', title: `Group ${group} has no member alive`, why: `Nothing can be routed to it: ${number(counts.dead)} dead, ${number(counts.suspect)} suspect.`, href: href('members', '', { group }) };
  }
}

/** @param {Cluster} cluster @param {'dead' | 'suspect'} state @returns {Generator<Problem>} */
function* memberProblems({ record, counts, now }, state) {
  if (counts[state] === 0) return;
  const members = record.byState()[state];
  const tone = state === 'dead' ? 'bad' : 'warn';
  if (counts[state] === members.length && members.length <= NAMED) {
    for (const m of members) yield { tone, title: `${m.id} is ${state}`, why: `${sentence(m.reason)} Declared ${ago(m.stateSince, now)}.`, href: href('members', m.id) };
    return;
  }
  const why = record.derive(`why ${state}`, String(counts[state]), () => {
    if (members.length === 0) return '';
    const latest = members.reduce((a, b) => ((b.stateSince ?? '') > (a.stateSince ?? '') ? b : a));
    return members.length === counts[state] ? `${inCommon(members, record.byState().alive)} The latest is ${latest.id}: ${latest.reason}.` : `One is ${latest.id}: ${latest.reason}.`;
  });
  yield { tone, title: `${count(counts[state], 'member')} ${counts[state] === 1 ? 'is' : 'are'} ${state}`, why, href: href('members', '', { state }) };
}

/** @param {Cluster} cluster @returns {Generator<Problem>} */
function* roleProblems({ record }) {
  const vacant = record.derive('vacant', '', () => record.sortedRoles().filter((role) => !role.primary && role.candidates.length > 0));
  if (vacant.length > NAMED) {
    yield { tone: 'warn', title: `${number(vacant.length)} roles have no primary`, why: `They are ${some(vacant.map((role) => role.name))}.`, href: href('roles') };
    return;
  }
  for (const role of vacant) yield { tone: 'warn', title: `Role ${role.name} has no primary`, why: sentence(role.reason), href: href('roles', role.name) };
}

/**
 * Says which groups and labels several members share, since that often points at the cause.
 * A label that most of the living have too points at nothing.
 * @param {Member[]} members
 * @param {Member[]} alive
 */
export function inCommon(members, alive) {
  const groups = [...new Set(members.map((m) => groupName(m.group)))];
  const labels = Object.entries(members[0]?.labels ?? {}).filter(([key, value]) => {
    const has = (/** @type {Member} */ m) => m.labels[key] === value;
    return members.every(has) && alive.filter(has).length <= alive.length / 2;
  });
  const shared = labels.length ? `All have ${some(labels.map((label) => label.join('=')))}. ` : '';
  return `${shared}They are in ${groups.length > NAMED ? count(groups.length, 'group') : list(groups)}.`;
}

/** @param {string[]} names */
const some = (names) => list(names.length > NAMED + 1 ? [...names.slice(0, NAMED), `${number(names.length - NAMED)} more`] : names);
