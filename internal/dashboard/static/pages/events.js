/** @import { Page } from './index.js' */
import { kindOf, matcher } from '../data/record.js';
import { count } from '../data/words.js';
import { h } from '../ui/dom.js';
import { eventTable } from '../ui/events.js';
import { choices, empty, firstOf, heading, muted, searchBox } from '../ui/parts.js';

const TOPICS = new Map([
  ['failures', ['suspect', 'dead', 'evicted']],
  ['roles', ['granted', 'vacated', 'handover']],
  ['quorum', ['leader', 'voters']],
]);

/** @type {Page} */
export const eventsPage = () => (context) => {
  const { record, feed, params, now } = context;
  const [query, topic] = [params.get('q') ?? '', params.get('topic') ?? ''];
  const events = record.derive('matching events', JSON.stringify([query, topic]), () => {
    const [matches, kinds] = [matcher(query), TOPICS.get(topic)];
    return record.events.filter((e) => (!kinds || kinds.includes(kindOf(e))) &&
      (!query || matches([kindOf(e), e.memberId, e.group, e.role, e.reason, e.actor].join(' ').toLowerCase()))).reverse();
  });
  return [
    heading('Events', muted(feed.whole ? `${count(events.length, 'recent event')}, newest first` : 'Loading…')),
    h('div.toolbar', {},
      searchBox(context, 'q', 'Search by member, role or reason'),
      choices(context, 'topic', [[null, 'all'], ...Array.from(TOPICS.keys(), (name) => /** @type {[string, string]} */ ([name, name]))])),
    h('div.panel', {}, events.length
      ? firstOf(context, 'shown', events, (shown) => eventTable(shown, now))
      : empty(feed.whole ? 'No event matches.' : 'Loading…')),
  ];
};
