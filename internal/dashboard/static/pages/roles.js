/** @import { Role } from '../data/types.js' */
/** @import { Page } from './index.js' */
import { matcher } from '../data/record.js';
import { count, number } from '../data/words.js';
import { h } from '../ui/dom.js';
import { empty, firstOf, heading, mark, memberLink, muted, roleLink, searchBox, table, timeAgo } from '../ui/parts.js';

/** @type {Page} */
export const rolesPage = () => (context) => {
  const { record, feed, params, now } = context;
  const query = params.get('q') ?? '';
  const roles = record.derive('matching roles', query, () => {
    const matches = matcher(query);
    return record.sortedRoles().filter((role) => matches(`${role.name} ${role.primary}`.toLowerCase()));
  });
  return [
    heading('Roles', h('span.muted', { role: 'status' }, feed.whole ? count(roles.length, 'role') : 'Loading…')),
    h('div.toolbar', {}, searchBox(context, 'q', 'Search by role or primary')),
    h('div.panel', {}, roles.length === 0
      ? empty(!feed.whole ? 'Loading…' : query ? 'No role matches.' : 'No member has stood for a role.')
      : firstOf(context, 'shown', roles, (shown) => table('Roles', shown, (role) => role.name, [
        { title: 'Role', cell: (role) => roleLink(role.name) },
        { title: 'Primary', cell: primaryOf },
        { title: 'Since', class: 'when', cell: (role) => timeAgo(role.since, now) },
        { title: 'Token', class: 'number wide', cell: (role) => (role.primary ? role.token : muted('–')) },
        { title: 'Candidates', class: 'number wide', cell: (role) => number(role.candidates.length) },
        { title: 'Why', class: 'why wide', cell: (role) => role.reason },
      ]))),
  ];
};

/** @param {Role} role */
export function primaryOf({ primary, handover, candidates }) {
  if (!primary) return mark(candidates.length ? 'warn' : 'idle', 'vacant');
  return [memberLink(primary), handover && [' ', h('span.tag.warn', {}, handover.to ? `handing over to ${handover.to}` : 'handing over')]];
}
