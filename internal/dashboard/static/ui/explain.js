// Answers "why is it dead?", and the same for any other member that is not routable.

/** @import { Cluster } from '../data/cluster.js' */
/** @import { ClusterEvent, Member } from '../data/types.js' */
/** @import { Content } from './dom.js' */
import { flagsOf, kindOf, stateOf } from '../data/record.js';
import { href } from '../data/routes.js';
import { inCommon } from '../data/verdict.js';
import { ago, count, duration, sentence, timeOfDay } from '../data/words.js';
import { h } from './dom.js';
import { facts, memberLink, roleLink, toneOf } from './parts.js';

/** Members that enter a state this close together may have one cause. */
const TOGETHER_MS = 10_000;
const ROLES_SHOWN = 5;

/** @type {Record<string, string>} */
const FLAG_REASONS = {
  evicted: 'An operator evicted it. Its lease is no longer renewed, and it is dead once that has run out.',
  draining: 'It is draining, and is asked to hand over its roles.',
  unready: 'It says that it is not ready.',
};

/** @param {Cluster} cluster @param {Member} m @param {ClusterEvent[]} events The member's, newest first. */
export function explain(cluster, m, events) {
  const state = stateOf(m);
  if (state === 'alive') {
    const reasons = flagsOf(m).map((flag) => FLAG_REASONS[flag]);
    return reasons.length > 0 && answer('warn', 'Why is it not routable?', reasons.join(' '), []);
  }
  const { now } = cluster;
  const at = (/** @type {string | undefined} */ time) => time && `${timeOfDay(time, now)}, ${ago(time, now)}`;
  const ofEpoch = events.filter((e) => BigInt(e.revision) >= BigInt(m.epoch));
  const lastTurn = ofEpoch.find((e) => kindOf(e) === 'suspect' || kindOf(e) === 'alive');
  const suspected = state === 'dead' && lastTurn && kindOf(lastTurn) === 'suspect' && lastTurn;
  const next = state === 'suspect'
    ? `It is out of routing, and keeps its id, items and roles. It is dead if it stays silent for ${duration(m.sessionTimeout)}.`
    : 'Its lease is over, and its id is free. To come back it must register again.';
  return answer(toneOf(state), state === 'left' ? 'Why is it gone?' : `Why is it ${state}?`, sentence(m.reason), [
    ['Last heard', state !== 'left' && at(m.lastHeard)],
    ['First sign', suspected && `${timeOfDay(suspected.time, now)}, suspect: ${suspected.reason}`],
    [state === 'left' ? 'Left' : `Declared ${state}`, at(m.stateSince)],
    ['Others', state !== 'left' && company(cluster, m)],
    ['Roles lost', state !== 'suspect' && rolesLost(cluster, ofEpoch)],
    ['What now', next],
  ]);
}

/** @param {string} tone @param {string} question @param {string} reason @param {[string, Content][]} rows */
const answer = (tone, question, reason, rows) =>
  h('section.panel.verdict.explanation', { class: tone, 'aria-label': question },
    h('div.headline', {}, h('div', {}, h('h2', {}, question), h('p', {}, reason))), rows.length > 0 && facts(rows));

/** Tells a lone failure from a shared one. @param {Cluster} cluster @param {Member} member */
function company({ record, feed }, member) {
  const state = stateOf(member);
  return feed.whole && record.derive('company', member.id, () => {
    const since = Date.parse(member.stateSince ?? '');
    const together = record.byState()[state].filter((m) => Math.abs(Date.parse(m.stateSince ?? '') - since) <= TOGETHER_MS);
    const verb = state === 'dead' ? 'died' : 'turned suspect';
    if (together.length < 2) return `No other member has been ${state} since about that time.`;
    return [h('a', { href: href('members', '', { state }) }, count(together.length - 1, 'other member')), ` ${verb} within ${TOGETHER_MS / 1000} s of it. ${inCommon(together, record.byState().alive)}`];
  });
}

/** The roles that the end of the epoch took, and who has them now. @param {Cluster} cluster @param {ClusterEvent[]} events */
function rolesLost({ record }, events) {
  const end = events.find((e) => kindOf(e) === 'dead' || kindOf(e) === 'left');
  if (!end) return false;
  // The events of the roles that it held come right after that of its end, in the same change.
  const after = record.events.slice(record.events.lastIndexOf(end) + 1);
  const other = after.findIndex((e) => e.revision !== end.revision || (kindOf(e) !== 'granted' && kindOf(e) !== 'vacated'));
  const lost = other < 0 ? after : after.slice(0, other);
  return lost.length > 0 && [
    lost.slice(0, ROLES_SHOWN).map(({ role }) => {
      const primary = record.roles.get(role)?.primary;
      return h('div', {}, roleLink(role), primary ? [', now held by ', memberLink(primary)] : ', now vacant');
    }),
    lost.length > ROLES_SHOWN && `and ${count(lost.length - ROLES_SHOWN, 'more role')}`,
  ];
}
