// Events as a table, and as the timeline of one member or role.

/** @import { Content } from './dom.js' */
/** @import { ClusterEvent } from '../data/types.js' */
import { kindOf } from '../data/record.js';
import { timeOfDay } from '../data/words.js';
import { h } from './dom.js';
import { mark, memberLink, muted, roleLink, table, timeAgo, toneOf } from './parts.js';

/** @param {ClusterEvent} e */
const keyOf = (e) => [e.revision, e.kind, e.memberId, e.role].join('\n');

/** @param {ClusterEvent} e */
const kindMark = (e) => mark(toneOf(kindOf(e)), kindOf(e));

/** @param {ClusterEvent} e */
const why = (e) => [e.reason !== kindOf(e) && e.reason.replace(`${kindOf(e)}: `, ''), e.actor && ` (by ${e.actor})`];

/** @param {ClusterEvent} e @param {number} now */
const when = (e, now) => h('time', { datetime: e.time, title: `${e.time}, revision ${e.revision}` }, timeOfDay(e.time, now));

/** @param {ClusterEvent[]} events @param {number} now */
export const eventTable = (events, now) =>
  h('div.events', {}, table('Events', events, keyOf, [
    { title: 'Time', class: 'when', cell: (e) => when(e, now) },
    { title: 'Event', class: 'kind', cell: kindMark },
    { title: 'Subject', class: 'subject', cell: (e) => [e.memberId && memberLink(e.memberId), e.memberId && e.role && muted(' · '), e.role && roleLink(e.role), !e.memberId && !e.role && muted('cluster')] },
    { title: 'Why', class: 'why', cell: why },
  ]));

/** @param {ClusterEvent[]} events @param {number} now @param {(event: ClusterEvent) => Content} subject */
export const timeline = (events, now, subject) =>
  h('ol.timeline', {}, events.map((e) => h('li', { key: keyOf(e) },
    when(e, now),
    h('div', {}, kindMark(e), subject(e) && [muted(' · '), subject(e)], h('p', {}, why(e))),
    muted(timeAgo(e.time, now)))));
