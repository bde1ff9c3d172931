/** @import { Link } from '../data/types.js' */
/** @import { Page } from './index.js' */
import { Lookup } from '../data/lookup.js';
import { count, duration, number, sentence } from '../data/words.js';
import { h } from '../ui/dom.js';
import { empty, facts, heading, mark, muted, panel, timeAgo } from '../ui/parts.js';

/** @type {Record<string, string>} */
const TONES = { live: 'ok', starting: 'info', stale: 'warn', full: 'bad', refused: 'bad' };

/** @type {Page} */
export const linksPage = (changed) => {
  /** @type {Lookup<{links: Link[]}>} */
  const lookup = new Lookup(changed);
  return ({ now }) => {
    const links = lookup.read('v1/links?stale=true')?.links;
    return [
      heading('Links', h('span.muted', { role: 'status' }, links ? [count(links.length, 'link'), lookup.error && ', last known'] : 'Loading…')),
      links?.length
        ? links.map((link) => linkPanel(link, now))
        : h('div.panel', {}, links
          ? empty('This cluster follows no other. To follow one, run ', h('code', {}, 'controller links set NAME --upstream host:port'), '.')
          : empty(lookup.error ? sentence(lookup.error.message) : 'Loading…')),
    ];
  };
};

/** @param {string} state */
function stateMark(state) {
  const word = state.replace('LINK_STATE_', '').toLowerCase();
  return mark(TONES[word] ?? 'idle', word);
}

/** @param {Link} link @param {number} now */
function linkPanel(link, now) {
  const beat = link.heartbeats ? link.lastHeartbeat : undefined;
  const holdings = [count(Number(link.members), 'member'), count(Number(link.items), 'item'), count(Number(link.roles), 'role')].join(', ');
  return panel(link.name, stateMark(link.state), facts([
    ['Why', sentence(link.reason)],
    ['Upstream', h('span.mono', {}, link.upstream.replaceAll(',', ', '))],
    ['Cluster', link.upstreamClusterId && h('span.mono', {}, link.upstreamClusterId)],
    ['Groups', link.groups.join(', ') || 'all'],
    ['Mirror', stateMark(link.mirrorCondition.state)],
    ['Mirrored', link.loadedRevision !== '0' && [holdings, muted(` at revision ${number(link.upstreamRevision)} of the upstream`)]],
    ['Loading', link.stagedItems !== '0' && `${count(Number(link.stagedItems), 'item')} so far`],
    ['Heartbeats', [stateMark(link.heartbeatCondition.state), link.heartbeats && muted(`, sent every ${duration(link.heartbeatInterval)}`)]],
    ['Last reached', beat && [timeAgo(beat.time, now), muted(`, round trip ${(parseFloat(beat.roundTrip) * 1000).toFixed(1)} ms`)]],
    ['Lag', beat && link.mirror && count(Number(beat.lag), 'revision')],
    ['Checkpoints', link.checkpoints ? [`${link.keptCheckpoints.length} kept`, muted(link.mirror ? `, taken every ${duration(link.checkpointInterval)}` : ', and none taken while the mirror is off')] : mark('idle', 'off')],
  ]));
}
