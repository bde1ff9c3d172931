/** @import { Role } from '../data/types.js' */
/** @import { Context, Page } from './index.js' */
import { Lookup } from '../data/lookup.js';
import { number, sentence } from '../data/words.js';
import { h } from '../ui/dom.js';
import { timeline } from '../ui/events.js';
import { empty, facts, firstOf, flagTags, heading, memberLink, muted, panel, stateMark, table, timeAgo } from '../ui/parts.js';
import { primaryOf } from './roles.js';

/** @type {Page} */
export function rolePage(changed, name) {
  /** The page's record keeps no role's data. @type {Lookup<Role>} */
  const lookup = new Lookup(changed);
  return (context) => {
    const { record, feed, now } = context;
    const read = lookup.read(`v1/roles/${encodeURIComponent(name)}?stale=true`);
    const role = feed.whole ? record.roles.get(name) : read;
    const events = record.derive('role events', name, () => record.events.filter((e) => e.role === name).reverse());
    const history = panel('Timeline', 'newest first', events.length
      ? firstOf(context, 'events', events, (shown) => timeline(shown, now, (e) => e.memberId && memberLink(e.memberId)))
      : empty(feed.whole ? 'None of the recent events is about this role.' : 'Loading…'));
    if (!role) return [heading(name), feed.whole && h('p.muted', {}, 'No role has this name.'), history];
    return [
      heading(name, muted('role')),
      h('div.columns', {},
        h('div.stack', {},
          panel('Details', '', facts([
            ['Primary', primaryOf(role)],
            ['Why', sentence(role.reason)],
            ['Since', timeAgo(role.since, now)],
            ['Token', role.primary && role.token],
            ['Judged by', role.position && `${role.position}, highest ${number(role.highestPosition)}`],
            ['Data', read?.data && h('pre', { tabindex: 0 }, read.data)],
          ])),
          candidates(context, role)),
        history),
    ];
  };
}

/** @param {Context} context @param {Role} role */
const candidates = (context, role) => panel('Candidates', 'longest waiting first', role.candidates.length === 0
  ? empty('No member stands for this role.')
  : firstOf(context, 'candidates', role.candidates, (shown) => table('Candidates', shown, (c) => c.memberId, [
    { title: 'Member', cell: (c) => [memberLink(c.memberId), c.memberId === role.primary && muted(' primary')] },
    { title: 'State', cell: (c) => {
      const member = context.record.member(c.memberId);
      return member && [stateMark(member), ' ', flagTags(member)];
    } },
    { title: 'Priority', class: 'number', cell: (c) => number(c.priority) },
  ])));
