// There may be millions of items, so this page holds one page of one lookup.

/** @import { Item } from '../data/types.js' */
/** @import { Page } from './index.js' */
import { withQuery } from '../data/api.js';
import { Lookup } from '../data/lookup.js';
import { number, sentence } from '../data/words.js';
import { h } from '../ui/dom.js';
import { choices, empty, heading, memberLink, muted, searchBox, stateMark, table } from '../ui/parts.js';

const PAGE_SIZE = 100;

/** @type {Page} */
export function itemsPage(changed) {
  /** @type {Lookup<{items: Item[], nextPageToken: string, revision: string}>} */
  const lookup = new Lookup(changed);
  /** The tokens that led from the first page to this one. @type {string[]} */
  let trail = [];
  let search = '';

  /** @param {string} text @param {string[] | false} to */
  const turn = (text, to) => h('button', { type: 'button', 'aria-disabled': String(!to), onclick: () => {
    if (!to || lookup.superseded) return;
    if (to.length === 0 && trail.length === 0) lookup.refresh();
    trail = to;
    changed();
  } }, text);

  return (context) => {
    const { params, record, status } = context;
    const filter = { prefix: params.get('prefix')?.trimStart() ?? '', member: params.get('member')?.trim() ?? '', retained: params.get('show') === 'retained' };
    if (search !== JSON.stringify(filter)) [search, trail] = [JSON.stringify(filter), []];
    const page = lookup.read(withQuery('v1/items', { ...filter, stale: true, pageSize: PAGE_SIZE, pageToken: trail.at(-1) ?? '' }));
    const { error } = lookup;
    const next = page?.nextPageToken;
    return [
      heading('Items', status && muted(`${number(status.items)} in all, the retained included`)),
      h('div.toolbar', {},
        searchBox(context, 'prefix', 'Key begins with'),
        searchBox(context, 'member', 'Member id'),
        choices(context, 'show', [[null, 'served'], ['retained', 'also retained']])),
      h('div.panel', { 'aria-busy': String(lookup.superseded) },
        error && h('p.note', { role: 'alert' }, error.reason === 'PAGE_EXPIRED' ? 'This listing has expired. Refresh to start again.' : sentence(error.message)),
        !page?.items.length
          ? !error && empty(page ? 'No item matches.' : 'Loading…')
          : table('Items', page.items, (item) => `${item.key}\n${item.memberId}`, [
            { title: 'Key', class: 'mono', cell: (item) => item.key },
            { title: 'Value', class: 'mono', cell: (item) => h('div.value', {}, item.value) },
            { title: 'Member', cell: (item) => memberLink(item.memberId) },
            { title: 'State', class: 'wide', cell: (item) => {
              const member = record.member(item.memberId);
              return member && [stateMark(member), member.itemsDormant && muted(' (items dormant)')];
            } },
          ]),
        (next || trail.length > 0) && h('footer', {},
          muted([`Page ${trail.length + 1}`, page && `, as of revision ${page.revision}`]),
          turn('Refresh', []), turn('Previous', trail.length > 0 && trail.slice(0, -1)), turn('Next', !!next && [...trail, next]))),
    ];
  };
}
