// Joins the cluster, the URL and the pages, and draws at most once a frame.

/** @import { Context, Render } from './pages/index.js' */
import { access } from './data/api.js';
import { watchCluster } from './data/cluster.js';
import { href, parseRoute } from './data/routes.js';
import { judge } from './data/verdict.js';
import { SECTIONS, pageAt } from './pages/index.js';
import { draw, h } from './ui/dom.js';
import { focusPage, shell } from './ui/shell.js';
import { signIn } from './ui/signin.js';

/** How often ages and staleness are looked at while nothing else happens. */
const TICK_MS = 500;
/** Browsers limit how often the URL may be replaced, so it follows typing after a pause. */
const URL_DELAY_MS = 300;

let route = parseRoute(location.hash);
/** @type {{title: string, render: Render}} */
let page = pageAt(route, changed);
let frame = 0;
let urlTimer = 0;
const readCluster = watchCluster(changed);

function changed() {
  frame ||= requestAnimationFrame(render);
}

function render() {
  cancelAnimationFrame(frame);
  frame = 0;
  document.title = `${page.title} · Rollcall`;
  if (access.refused) {
    draw(document.body, signIn(changed));
    return;
  }
  const cluster = readCluster();
  const verdict = judge(cluster);
  /** @type {Context} */
  const context = { ...cluster, verdict, params: route.params, setParam };
  draw(document.body, shell(cluster, verdict, SECTIONS, route.section, h('div.page', { key: href(route.section, route.name) }, page.render(context))));
}

/** @type {Context['setParam']} */
function setParam(name, value) {
  if (value === null) route.params.delete(name);
  else route.params.set(name, value);
  clearTimeout(urlTimer);
  urlTimer = setTimeout(saveRoute, URL_DELAY_MS);
  changed();
}

/** Notes the filters and the scroll position in the history, for the Back button to return to. */
function saveRoute() {
  clearTimeout(urlTimer);
  history.replaceState(scrollY, '', href(route.section, route.name, route.params));
}

history.scrollRestoration = 'manual';
addEventListener('click', (event) => {
  if (event.target instanceof Element && event.target.closest('a')) saveRoute();
});
addEventListener('hashchange', () => {
  clearTimeout(urlTimer);
  route = parseRoute(location.hash);
  page = pageAt(route, changed);
  render();
  scrollTo(0, history.state ?? 0);
  focusPage();
});
addEventListener('keydown', (event) => {
  const box = document.querySelector('input[type=search]');
  if (event.key !== '/' || event.target instanceof HTMLInputElement || !(box instanceof HTMLInputElement)) return;
  event.preventDefault();
  box.focus();
});
addEventListener('scroll', changed, { passive: true });
addEventListener('resize', changed);
setInterval(changed, TICK_MS);
render();
