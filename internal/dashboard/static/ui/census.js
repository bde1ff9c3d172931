/** @import { Cluster } from '../data/cluster.js' */
/** @import { Counts, State } from '../data/types.js' */
import { total } from '../data/record.js';
import { href } from '../data/routes.js';
import { count, groupName, number } from '../data/words.js';
import { h } from './dom.js';
import { empty, mark, muted, panel, table, toneOf } from './parts.js';

const GROUPS_SHOWN = 8;
/** @type {State[]} */
const LIFE = ['alive', 'suspect', 'dead', 'left'];

/** The panel of member counts, by state and by group. @param {Cluster} cluster */
export function censusPanel({ counts, groups, feed, status }) {
  if (!feed.whole && !status) return panel('Members', '', empty(feed.error ? 'Not known yet.' : 'Loading…'));
  return panel('Members', h('a', { href: href('members') }, `All ${number(total(counts))}`),
    h('div.figures', {}, LIFE.map((state) =>
      h('a.figure', { href: href('members', '', { state }), class: counts[state] === 0 ? 'zero' : toneOf(state) },
        mark(toneOf(state), state), ' ', h('strong', {}, number(counts[state]))))),
    groups.length === 0
      ? empty('Make any program a member: ', h('code', {}, 'controller run --id NAME -- COMMAND'))
      : table('Groups', groups.slice(0, GROUPS_SHOWN), ([name]) => name, [
        { title: 'Group', cell: ([group]) => h('a.name', { href: href('members', '', { group }) }, groupName(group)) },
        { title: 'States', class: 'share', cell: ([, group]) => bar(group) },
        { title: 'Alive', class: 'number', cell: ([, group]) => `${number(group.alive)} of ${number(total(group) - group.left)}` },
      ]),
    status && h('footer.spaced', {},
      muted(groups.length > GROUPS_SHOWN ? `${GROUPS_SHOWN} of ${count(groups.length, 'group')}, worst first` : count(groups.length, 'group')),
      h('a', { href: href('roles') }, count(Number(status.roles), 'role')),
      h('a', { href: href('items') }, count(Number(status.items), 'item'))));
}

/** @param {Counts} counts */
function bar(counts) {
  const states = LIFE.filter((state) => counts[state] > 0);
  const label = states.map((state) => `${number(counts[state])} ${state}`).join(', ');
  return h('div.bar', { role: 'img', 'aria-label': label, title: label },
    states.map((state) => h('span', { class: toneOf(state), style: { 'flex-grow': counts[state] } })));
}
