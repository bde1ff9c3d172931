// The small pieces that pages are made of.

/** @import { Content } from './dom.js' */
/** @import { Context } from '../pages/index.js' */
/** @import { Member } from '../data/types.js' */
import { flagsOf, stateOf } from '../data/record.js';
import { href } from '../data/routes.js';
import { ago, number } from '../data/words.js';
import { h } from './dom.js';

/** @type {Record<string, string>} */
const TONES = {
  alive: 'ok', suspect: 'warn', dead: 'bad', evicted: 'bad', vacated: 'warn', draining: 'warn', unready: 'warn',
  registered: 'ok', ready: 'ok', granted: 'info', handover: 'info', leader: 'info', voters: 'info', admin: 'info', link: 'info',
};

/** The colour and shape for a member's state or an event's kind. @param {string} word */
export const toneOf = (word) => TONES[word] ?? 'idle';

/** @param {string} tone @param {Content} text */
export const mark = (tone, text) => h('span.mark', { class: tone }, text);

/** @param {Member} member */
export const stateMark = (member) => mark(toneOf(stateOf(member)), stateOf(member));

/** @param {Member} member */
export const flagTags = (member) => flagsOf(member).map((flag) => h('span.tag.warn', {}, flag));

/** @param {Member} member */
export const labelTags = (member) => Object.entries(member.labels).map(([key, value]) => h('span.tag', {}, h('span.muted', {}, `${key}=`), value));

/** @param {string} id */
export const memberLink = (id) => h('a.name', { href: href('members', id) }, id);

/** @param {string} name */
export const roleLink = (name) => h('a.name', { href: href('roles', name) }, name);

/** @param {Content} text */
export const muted = (text) => h('span.muted', {}, text);

/** @param {Content[]} text */
export const empty = (...text) => h('p.empty', {}, text);

/** @param {string | undefined} time @param {number} now */
export const timeAgo = (time, now) => h('time', { datetime: time, title: time }, ago(time, now));

/** @param {string} title @param {Content} aside @param {Content[]} body */
export const panel = (title, aside, ...body) =>
  h('section.panel', { key: title, 'aria-label': title }, h('header', {}, h('h2', {}, title), h('span.aside', {}, aside)), body);

/** @param {Content} title @param {Content[]} beside */
export const heading = (title, ...beside) => h('div.heading', {}, h('h1', { tabindex: -1 }, title), beside);

/** @param {[string, Content][]} rows Those without content are left out. */
export const facts = (rows) =>
  h('dl.facts', {}, rows.map(([term, value]) => value && h('div', {}, h('dt', {}, term), h('dd', {}, value))));

/**
 * @template T
 * @typedef {{title: string, class?: string, cell: (row: T) => Content}} Column
 */

/** @template T @param {Column<T>[]} columns */
export const tableHead = (columns) =>
  h('thead', {}, h('tr', {}, columns.map((column) => h('th', { scope: 'col', class: column.class }, column.title))));

/** @template T @param {Column<T>[]} columns @param {T} row */
export const cells = (columns, row) => columns.map((column) => h('td', { class: column.class }, column.cell(row)));

/**
 * @template T
 * @param {string} label
 * @param {T[]} rows
 * @param {(row: T) => string} key
 * @param {Column<T>[]} columns
 */
export const table = (label, rows, key, columns) =>
  h('table', { 'aria-label': label }, tableHead(columns), h('tbody', {}, rows.map((row) => h('tr', { key: key(row) }, cells(columns, row)))));

/** A text box whose content is a parameter of the URL. @param {Context} context @param {string} param @param {string} label */
export const searchBox = ({ params, setParam }, param, label) =>
  h('input', {
    type: 'search', name: param, placeholder: label, 'aria-label': label, value: params.get(param) ?? '',
    autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false',
    oninput: (/** @type {{target: HTMLInputElement}} */ event) => setParam(param, event.target.value || null),
  });

/**
 * Buttons of which one is chosen, by a parameter of the URL. The value null stands for its absence.
 * @param {Context} context
 * @param {string} param
 * @param {[string | null, Content][]} options
 */
export const choices = ({ params, setParam }, param, options) =>
  h('div.choices', { role: 'group', 'aria-label': `Filter by ${param}` }, options.map(([value, text]) =>
    h('button', { type: 'button', 'aria-pressed': String(params.get(param) === value), onclick: () => setParam(param, value) }, text)));

const SHOWN_STEP = 100;

/**
 * Shows the start of a long list, and more of it on request.
 * @template T
 * @param {Context} context
 * @param {string} param Names the list in the URL.
 * @param {T[]} rows
 * @param {(rows: T[]) => Content} show
 */
export function firstOf({ params, setParam }, param, rows, show) {
  const shown = Number(params.get(param)) || SHOWN_STEP;
  return [
    show(rows.slice(0, shown)),
    rows.length > shown && h('footer', { key: param }, muted(`${number(shown)} of ${number(rows.length)}`),
      h('button', { type: 'button', onclick: () => setParam(param, String(shown + SHOWN_STEP)) }, 'Show more')),
  ];
}
