// What surrounds every page: navigation, and whether what is shown can be trusted.

/** @import { Content } from './dom.js' */
/** @import { Cluster } from '../data/cluster.js' */
/** @import { Verdict } from '../data/verdict.js' */
import { access } from '../data/api.js';
import { total } from '../data/record.js';
import { href } from '../data/routes.js';
import { number, span, timeOfDay } from '../data/words.js';
import { h } from './dom.js';
import { mark } from './parts.js';

/**
 * @param {Cluster} cluster
 * @param {Verdict} verdict
 * @param {{section: string, title: string}[]} sections
 * @param {string} current
 * @param {Content} page
 */
export const shell = (cluster, verdict, sections, current, page) => [
  h('button.skip', { type: 'button', onclick: focusPage }, 'Skip to content'),
  h('header.top', {}, h('div.frame', {},
    h('a.brand', { href: href('') }, h('img', { src: 'icon.svg', alt: '', width: 22, height: 22 }), 'Rollcall'),
    h('nav', { 'aria-label': 'Pages' }, sections.map(({ section, title }) =>
      h('a', { href: href(section), 'aria-current': section === current && 'page' }, title))),
    h('div.connection', {},
      cluster.status && h('span.cluster.mono', { title: `Cluster ${cluster.status.clusterId}` }, cluster.status.clusterId),
      liveness(cluster),
      access.token() && h('button', { type: 'button', onclick: signOut }, 'Sign out')))),
  // A screen reader speaks this whenever it changes, so it holds nothing that ticks.
  h('div.unseen', { role: 'status' }, cluster.feed.stale && 'Stale. ', verdict.headline),
  cluster.feed.stale && staleNotice(cluster, verdict),
  !cluster.feed.stale && current !== '' && verdict.problems.length > 0 &&
    h('section.strip', { class: verdict.tone, 'aria-label': 'Verdict' }, h('a.frame', { href: href('') }, mark(verdict.tone, verdict.headline), h('span.more', {}, 'See why'))),
  h('main.frame', { class: cluster.feed.stale && 'outdated' }, page),
];

/** Moves the focus to the page's heading, from where a screen reader reads on. */
export const focusPage = () => document.querySelector('h1')?.focus({ preventScroll: true });

function signOut() {
  access.use('');
  location.reload();
}

/** @param {Cluster} cluster */
function liveness({ feed, counts }) {
  if (feed.stale) return mark('warn', 'Stale');
  if (feed.whole) return mark('ok', 'Live');
  return mark('idle', feed.staged ? `Loading ${number(feed.staged.size)} of ${number(total(counts))}` : 'Connecting');
}

/** @param {Cluster} cluster @param {Verdict} verdict */
function staleNotice({ feed }, verdict) {
  const now = Date.now();
  const known = feed.whole ? `You see the cluster as it was at ${timeOfDay(feed.currentAt, now)}, ${span(now - feed.currentAt)} ago.` : 'The record has not been loaded.';
  return h('section.strip.warn', { id: 'stale', 'aria-label': 'Stale' }, h('p.frame', {}, h('span', {}, h('strong', {}, 'Stale. '), `${verdict.headline}. ${known}`), h('span.more', {}, 'Retrying')));
}
