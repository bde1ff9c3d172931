// Numbers, times and lists as people read them.

const numbers = new Intl.NumberFormat('en');
const lists = new Intl.ListFormat('en');
const clock = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });
const day = new Intl.DateTimeFormat('en-GB', { day: 'numeric', month: 'short' });

/** @param {number | string} n A string is a 64-bit integer. */
export const number = (n) => numbers.format(typeof n === 'string' ? BigInt(n) : n);

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

/** @param {string[]} names */
export const list = (names) => lists.format(names);

/** Makes a sentence of one of the API's reasons. @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/^$|[.?!]$/.test(text) ? '' : '.');

/** @param {string} group */
export const groupName = (group) => group || '(no group)';

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / (24 * 3600))} d`;
}

/** @param {string | undefined} time @param {number} now */
export function ago(time, now) {
  if (!time) return 'never';
  const ms = now - Date.parse(time);
  return ms < 1000 ? 'just now' : `${span(ms)} ago`;
}

/** The local time of day, with the date unless it is today's. @param {string | number} time @param {number} now */
export function timeOfDay(time, now) {
  const date = new Date(time);
  return (date.toDateString() === new Date(now).toDateString() ? '' : `${day.format(date)} `) + clock.format(date);
}

/** @param {string} [text] One of the API's durations, such as "0.200s". */
export function duration(text = '0s') {
  const seconds = parseFloat(text);
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds} s`;
}
