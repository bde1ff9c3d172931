/** @import { Verdict } from '../data/verdict.js' */
/** @import { Page } from './index.js' */
import { href } from '../data/routes.js';
import { censusPanel } from '../ui/census.js';
import { h } from '../ui/dom.js';
import { eventTable } from '../ui/events.js';
import { empty, mark, panel } from '../ui/parts.js';
import { quorumPanel } from '../ui/quorum.js';

const RECENT_EVENTS = 8;

/** @type {Page} */
export const overviewPage = () => (context) => {
  const events = context.record.events.slice(-RECENT_EVENTS).reverse();
  return [
    verdictPanel(context.verdict),
    h('div.columns', {}, censusPanel(context), quorumPanel(context)),
    panel('Recent events', h('a', { href: href('events') }, 'All events'), events.length ? eventTable(events, context.now) : empty('None yet.')),
  ];
};

/** @param {Verdict} verdict */
function verdictPanel({ tone, headline, detail, problems }) {
  // A problem that is the whole headline is not listed again.
  const sole = problems.find((problem) => problem.title === headline);
  const why = sole ? [sole.why, ' ', sole.href && h('a', { href: sole.href }, 'See details')] : detail;
  return h('section.panel.verdict', { class: tone, 'aria-label': 'Verdict' },
    h('div.headline', {}, h('span.sign', { 'aria-hidden': 'true' }), h('div', {}, h('h1', { tabindex: -1 }, headline), why && h('p', {}, why))),
    !sole && problems.length > 0 && h('ul.problems', {}, problems.map((problem) => h('li', { key: problem.title },
      mark(problem.tone, problem.href ? h('a.name', { href: problem.href }, problem.title) : h('span.name', {}, problem.title)),
      h('p', {}, problem.why)))));
}
