// The page's copy of the record: members, roles and events. Items are too many, and are looked up.

/** @import { Change, ClusterEvent, Counts, Member, Role, State } from './types.js' */
/** @typedef {{member: Member, state: State, key: string, text?: string, removed?: boolean}} Entry */

/** As many as a node keeps. */
const MAX_EVENTS = 10_000;

/** The states, with those that need attention first. @type {State[]} */
export const STATES = ['dead', 'suspect', 'alive', 'left'];

/** @type {Record<string, State>} */
const STATE_NAMES = { MEMBER_STATE_ALIVE: 'alive', MEMBER_STATE_SUSPECT: 'suspect', MEMBER_STATE_DEAD: 'dead' };

/** @param {Member} member */
export const stateOf = (member) => STATE_NAMES[member.state] ?? 'left';

/** @param {ClusterEvent} event */
export const kindOf = (event) => event.kind.replace('EVENT_KIND_', '').toLowerCase();

/** @returns {Counts} */
export const noCounts = () => ({ alive: 0, suspect: 0, dead: 0, left: 0 });

/** @param {Counts} counts */
export const total = (counts) => counts.alive + counts.suspect + counts.dead + counts.left;

/** A key by which store-2 sorts before store-10. @param {string} name */
const sortKey = (name) => name.replace(/\d+/g, (digits) => digits.padStart(12, '0'));

/** @param {{key: string}} a @param {{key: string}} b */
const byKey = (a, b) => (a.key < b.key ? -1 : a.key > b.key ? 1 : 0);

/**
 * Returns a test for texts that hold every word of a query, in any case.
 * @param {string} query
 * @returns {(lowerCaseText: string) => boolean}
 */
export function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}

/** @param {Member} m */
const searchText = (m) =>
  [m.id, m.address, m.group, ...Object.entries(m.labels).map((label) => label.join('=')), ...flagsOf(m)].join(' ').toLowerCase();

/** The words for what keeps a living member out of routing. @param {Member} m */
export function flagsOf(m) {
  if (stateOf(m) === 'dead' || stateOf(m) === 'left') return [];
  return [m.evicted ? 'evicted' : '', m.draining ? 'draining' : '', m.ready ? '' : 'unready'].filter(Boolean);
}

export class ClusterRecord {
  /** @type {Map<string, Role>} */
  roles = new Map();
  /** Oldest first. @type {ClusterEvent[]} */
  events = [];
  /** @type {Map<string, Counts>} */
  groups = new Map();
  /** @type {Map<string, Entry>} */
  #members = new Map();
  /** @type {Entry[]} */
  #order = [];
  #ordered = true;
  /** @type {Map<string, {argument: string, result: any}>} */
  #derived = new Map();

  get size() {
    return this.#members.size;
  }

  /** @param {string} id */
  member(id) {
    return this.#members.get(id)?.member;
  }

  /** @param {Partial<Change>} change */
  apply({ removedMembers = [], members = [], removedRoles = [], roles = [], events = [] }) {
    for (const { id } of removedMembers) this.#remove(id);
    for (const member of members) this.#put(member);
    for (const name of removedRoles) this.roles.delete(name);
    for (const role of roles) this.roles.set(role.name, role);
    for (const event of events) this.events.push(event);
    // Trimming in steps keeps a storm of single events cheap.
    if (this.events.length > MAX_EVENTS * 1.1) this.events = this.events.slice(-MAX_EVENTS);
    this.#derived.clear();
  }

  /**
   * Returns what compute does, calling it only when the record or the argument has changed.
   * @template T
   * @param {string} name
   * @param {string} argument
   * @param {() => T} compute
   * @returns {T}
   */
  derive(name, argument, compute) {
    let known = this.#derived.get(name);
    if (known?.argument !== argument) this.#derived.set(name, (known = { argument, result: compute() }));
    return known.result;
  }

  /**
   * Returns the members that match, by state and in order of id.
   * @param {string} query
   * @param {string | null} group
   */
  search(query = '', group = null) {
    if (!this.#ordered) {
      // All but the newest entries are in order already, which the sort makes use of.
      this.#order = this.#order.filter((entry) => !entry.removed).sort(byKey);
      this.#ordered = true;
    }
    const matches = matcher(query);
    /** @type {Record<State, Member[]>} */
    const found = { alive: [], suspect: [], dead: [], left: [] };
    for (const entry of this.#order) {
      if (group !== null && entry.member.group !== group) continue;
      if (!query || matches((entry.text ??= searchText(entry.member)))) found[entry.state].push(entry.member);
    }
    return found;
  }

  byState() {
    return this.derive('by state', '', () => this.search());
  }

  /** Returns the roles by name, with the vacant ones first. */
  sortedRoles() {
    return this.derive('roles', '', () =>
      Array.from(this.roles.values(), (role) => ({ role, key: (role.primary ? '1' : '0') + sortKey(role.name) }))
        .sort(byKey)
        .map(({ role }) => role));
  }

  /** @param {Member} member */
  #put(member) {
    let entry = this.#members.get(member.id);
    if (entry) {
      this.#count(entry, -1);
      Object.assign(entry, { member, state: stateOf(member), text: undefined });
    } else {
      entry = { member, state: stateOf(member), key: sortKey(member.id), text: undefined };
      this.#members.set(member.id, entry);
      this.#order.push(entry);
      this.#ordered = false;
    }
    this.#count(entry, 1);
  }

  /** @param {string} id */
  #remove(id) {
    const entry = this.#members.get(id);
    if (!entry) return;
    this.#count(entry, -1);
    this.#members.delete(id);
    entry.removed = true;
    this.#ordered = false;
    // A page that is not being looked at never searches, and must not grow.
    if (this.#order.length > 2 * this.size) this.#order = this.#order.filter((kept) => !kept.removed);
  }

  /** @param {Entry} entry @param {number} step */
  #count({ member: { group }, state }, step) {
    const counts = this.groups.get(group) ?? noCounts();
    counts[state] += step;
    if (total(counts) > 0) this.groups.set(group, counts);
    else this.groups.delete(group);
  }
}
