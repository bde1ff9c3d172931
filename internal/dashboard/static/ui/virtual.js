/** @import { Column } from './parts.js' */
import { h } from './dom.js';
import { cells, tableHead } from './parts.js';

/** Rows drawn beyond each edge of the window, for fast scrolling and for the Tab key to move into. */
const SPARE_ROWS = 15;

/** A table of any length, of which only the rows near the window exist. All have the height --row. */
export class VirtualTable {
  /** @type {HTMLElement | undefined} */
  #body;

  /**
   * @template T
   * @param {string} label
   * @param {T[]} rows
   * @param {(row: T) => string} key
   * @param {Column<T>[]} columns
   */
  view(label, rows, key, columns) {
    const height = parseFloat(getComputedStyle(document.documentElement).getPropertyValue('--row'));
    const above = this.#body?.isConnected ? -this.#body.getBoundingClientRect().top : 0;
    const size = Math.ceil(innerHeight / height) + 2 * SPARE_ROWS;
    const first = Math.max(0, Math.min(Math.floor(above / height) - SPARE_ROWS, rows.length - size));
    const shown = rows.slice(first, first + size);
    /** @param {string} edge @param {number} count */
    const gap = (edge, count) => h('tr.gap', { key: edge, 'aria-hidden': 'true', style: { height: `${count * height}px` } });
    return h('table.virtual', { 'aria-label': label, 'aria-rowcount': rows.length + 1, onkeydown: moveFocus },
      tableHead(columns),
      h('tbody', { ref: (/** @type {HTMLElement} */ body) => (this.#body = body) },
        gap('above', first),
        shown.map((row, i) => h('tr', { key: `row ${key(row)}`, 'aria-rowindex': first + i + 2 }, cells(columns, row))),
        gap('below', rows.length - first - shown.length)));
  }
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const row = /** @type {HTMLElement} */ (event.target).closest('tr');
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
  const link = next?.querySelector('a');
  if (!link) return;
  event.preventDefault();
  link.focus({ preventScroll: true });
  link.scrollIntoView({ block: 'nearest' });
}
