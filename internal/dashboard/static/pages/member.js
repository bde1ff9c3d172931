/** @import { Member } from '../data/types.js' */
/** @import { Context, Page } from './index.js' */
import { Lookup } from '../data/lookup.js';
import { stateOf } from '../data/record.js';
import { href } from '../data/routes.js';
import { count, duration, number } from '../data/words.js';
import { h } from '../ui/dom.js';
import { timeline } from '../ui/events.js';
import { explain } from '../ui/explain.js';
import { empty, facts, firstOf, flagTags, heading, labelTags, mark, muted, panel, roleLink, stateMark, table, timeAgo } from '../ui/parts.js';

/** @type {Page} */
export function memberPage(changed, id) {
  /** Positions, the last-heard time and the count of items are not in this page's feed. @type {Lookup<Member>} */
  const lookup = new Lookup(changed);
  return (context) => {
    const { record, feed, now } = context;
    const read = lookup.read(`v1/members/${encodeURIComponent(id)}?stale=true`);
    const member = feed.whole ? record.member(id) : read;
    const events = record.derive('member events', id, () => record.events.filter((e) => e.memberId === id).reverse());
    const history = panel('Timeline', 'newest first', events.length
      ? firstOf(context, 'events', events, (shown) => timeline(shown, now, (e) => e.role && roleLink(e.role)))
      : empty(feed.whole ? 'None of the recent events is about this member.' : 'Loading…'));
    if (!member) {
      return [heading(id), feed.whole && h('p.muted', {}, 'No member has this id. One that died or left is forgotten after the retention time.'), history];
    }
    const latest = read?.epoch === member.epoch && read.state === member.state ? read : undefined;
    return [
      heading(id, h('span.pill', {}, stateMark(member)), flagTags(member)),
      explain(context, member, events),
      h('div.columns', {}, history, h('div.stack', {}, details(member, latest, now), roles(context, id), positions(context, latest ?? member))),
    ];
  };
}

/** @param {Member} m @param {Member | undefined} latest @param {number} now */
function details(m, latest, now) {
  const hidden = m.itemsDormant || stateOf(m) === 'dead' || stateOf(m) === 'left';
  return panel('Details', '', facts([
    ['Address', m.address && h('span.mono', {}, m.address)],
    ['Group', m.group && h('a', { href: href('members', '', { group: m.group }) }, m.group)],
    ['Labels', Object.keys(m.labels).length > 0 && labelTags(m)],
    ['Last heard', latest ? timeAgo(latest.lastHeard, now) : muted('…')],
    ['Beats every', duration(m.heartbeatInterval)],
    ['Session timeout', duration(m.sessionTimeout)],
    ['Epoch', m.epoch],
    ['Flaps', m.flaps > 0 && `${number(m.flaps)} in a row`],
    ['Items', latest && (latest.itemCount === 0 ? 'none' : [
      h('a', { href: href('items', '', { member: m.id, show: 'retained' }) }, count(latest.itemCount, 'item')), hidden && muted(', hidden from routing')])],
  ]));
}

/** @param {Context} context @param {string} id */
function roles(context, id) {
  const { record } = context;
  const stood = record.derive('member roles', id, () => record.sortedRoles().filter((role) => role.candidates.some((c) => c.memberId === id)));
  return stood.length > 0 && panel('Roles', '', firstOf(context, 'roles', stood, (shown) => table('Roles', shown, (role) => role.name, [
    { title: 'Role', cell: (role) => roleLink(role.name) },
    { title: 'As', cell: (role) => (role.primary === id ? mark('info', `primary, token ${role.token}`) : mark('idle', 'candidate')) },
  ])));
}

/** @param {Context} context @param {Member} member */
function positions(context, member) {
  const rows = Object.entries(member.positions);
  return rows.length > 0 && panel('Positions', '', firstOf(context, 'positions', rows, (shown) => table('Positions', shown, ([name]) => name, [
    { title: 'Name', class: 'mono', cell: ([name]) => name },
    { title: 'Value', class: 'number', cell: ([, value]) => number(value) },
  ])));
}
