/** @import { Member } from '../data/types.js' */
/** @import { Content } from '../ui/dom.js' */
/** @import { Column } from '../ui/parts.js' */
/** @import { Page } from './index.js' */
import { STATES, stateOf, total } from '../data/record.js';
import { groupName, number } from '../data/words.js';
import { h } from '../ui/dom.js';
import { choices, empty, flagTags, heading, labelTags, memberLink, muted, searchBox, stateMark, timeAgo } from '../ui/parts.js';
import { VirtualTable } from '../ui/virtual.js';

/** @type {Page} */
export function membersPage() {
  const list = new VirtualTable();
  return (context) => {
    const { record, feed, params, setParam, counts, now } = context;
    const [query, state, group] = [params.get('q') ?? '', params.get('state'), params.get('group')];
    const { found, rows } = record.derive('members', JSON.stringify([query, state, group]), () => {
      const found = record.search(query, group);
      return { found, rows: /** @type {Member[]} */ ([]).concat(...STATES.filter((s) => !state || s === state).map((s) => found[s])) };
    });
    const tally = (/** @type {number} */ n) => feed.whole && muted(` ${number(n)}`);
    const matching = STATES.reduce((sum, s) => sum + found[s].length, 0);
    const summary = rows.length === record.size ? `${number(rows.length)} in all` : `${number(rows.length)} of ${number(record.size)}`;
    return [
      heading('Members', h('span.muted', { role: 'status' }, feed.whole ? summary : `A sample, while all ${number(total(counts))} load`)),
      h('div.toolbar', {},
        searchBox(context, 'q', 'Search by id, address, group or label'),
        group !== null && h('button', { type: 'button', 'aria-label': `Stop filtering by group ${groupName(group)}`, onclick: () => setParam('group', null) }, muted('Group '), groupName(group), muted(' ×')),
        choices(context, 'state', [[null, ['all', tally(matching)]], ...STATES.map((s) => /** @type {[string, Content]} */ ([s, [s, tally(found[s].length)]]))])),
      h('div.panel.members', {}, rows.length
        ? list.view('Members', rows, (m) => m.id, columns(now))
        : empty(!feed.whole ? 'Loading…' : record.size ? 'No member matches.' : 'No member is registered.')),
    ];
  };
}

/** @param {number} now @returns {Column<Member>[]} */
const columns = (now) => [
  { title: 'Member', class: 'id', cell: (m) => memberLink(m.id) },
  { title: 'State', class: 'state', cell: stateMark },
  { title: 'Since', class: 'since', cell: (m) => timeAgo(m.stateSince, now) },
  { title: 'Group', class: 'group', cell: (m) => m.group },
  { title: 'Address', class: 'address mono', cell: (m) => m.address },
  { title: 'Reason or labels', class: 'about', cell: (m) => [flagTags(m), stateOf(m) === 'alive' ? labelTags(m) : h('span', { title: m.reason }, m.reason)] },
];
