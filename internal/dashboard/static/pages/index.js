// The list of pages. To add one, write a module that exports a Page and give it a row in SECTIONS.

/** @import { Cluster } from '../data/cluster.js' */
/** @import { Route } from '../data/routes.js' */
/** @import { Verdict } from '../data/verdict.js' */
/** @import { Content } from '../ui/dom.js' */
import { empty, heading } from '../ui/parts.js';
import { eventsPage } from './events.js';
import { itemsPage } from './items.js';
import { linksPage } from './links.js';
import { memberPage } from './member.js';
import { membersPage } from './members.js';
import { overviewPage } from './overview.js';
import { rolePage } from './role.js';
import { rolesPage } from './roles.js';

/** @typedef {Cluster & {verdict: Verdict, params: URLSearchParams, setParam: (name: string, value: string | null) => void}} Context */
/** @typedef {(context: Context) => Content} Render */
/**
 * A Page is called on each visit, with a function that asks for drawing and the name in the URL.
 * @typedef {(changed: () => void, name: string) => Render} Page
 */

/** @type {{section: string, title: string, page: Page, detail?: Page}[]} */
export const SECTIONS = [
  { section: '', title: 'Overview', page: overviewPage },
  { section: 'members', title: 'Members', page: membersPage, detail: memberPage },
  { section: 'roles', title: 'Roles', page: rolesPage, detail: rolePage },
  { section: 'items', title: 'Items', page: itemsPage },
  { section: 'links', title: 'Links', page: linksPage },
  { section: 'events', title: 'Events', page: eventsPage },
];

/** @param {Route} route @param {() => void} changed @returns {{title: string, render: Render}} */
export function pageAt({ section, name }, changed) {
  const found = SECTIONS.find((row) => row.section === section);
  const page = name ? found?.detail : found?.page;
  if (found && page) return { title: name || found.title, render: page(changed, name) };
  return { title: 'No such page', render: () => [heading('No such page'), empty('Choose one of the pages above.')] };
}
