// Pages describe what they show as a tree of plain objects, and draw alters the document to match.
// Elements that stay are kept, and with them focus and selection. A string only ever becomes text.

/**
 * Props are attributes, but for: key, which tells siblings apart; on..., a listener; value, an
 * input's text; style, CSS properties; and ref, which is called with the element.
 * @typedef {{[name: string]: any}} Props
 */
/** @typedef {{tag: string, props: Props, children: Content[]}} View */
/** @typedef {View | string | false | null | undefined | Content[]} Content */

/** @type {WeakMap<Node, Props>} */
const drawnProps = new WeakMap();
/** @type {WeakMap<Node, string>} */
const identities = new WeakMap();

/**
 * @param {string} selector A tag, and classes after dots.
 * @param {Props} props
 * @param {Content[]} children
 * @returns {View}
 */
export function h(selector, props = {}, ...children) {
  const [tag = 'div', ...classes] = selector.split('.');
  if (props.class) classes.push(props.class);
  return { tag, props: { ...props, class: classes.join(' ') || undefined }, children };
}

/** @param {Element} parent @param {Content} content */
export function draw(parent, content) {
  const wanted = flatten(content, []).map((view, place) => ({ view, id: identify(view, place) })).filter(({ view }) => view);
  const ids = new Set(wanted.map(({ id }) => id));
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  // Removing first means that the nodes that stay need not move, which would cost them the focus.
  for (const node of [...parent.childNodes]) {
    const id = identities.get(node) ?? '';
    if (ids.has(id) && !kept.has(id)) kept.set(id, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const { view, id } of wanted) {
    const node = kept.get(id) ?? (typeof view === 'string' ? document.createTextNode(view) : document.createElement(view.tag));
    kept.delete(id);
    identities.set(node, id);
    if (typeof view !== 'string') update(/** @type {HTMLElement} */ (node), view);
    else if (node.nodeValue !== view) node.nodeValue = view;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {View | string} view @param {number} place */
const identify = (view, place) => (typeof view === 'string' ? `text ${place}` : `${view.tag} ${'key' in view.props ? `=${view.props.key}` : place}`);

/**
 * What is left out keeps its place as an empty string, so that its siblings keep theirs.
 * @param {Content} content
 * @param {(View | string)[]} views
 */
function flatten(content, views) {
  if (Array.isArray(content)) for (const child of content) flatten(child, views);
  else views.push(content || '');
  return views;
}

/** @param {HTMLElement} element @param {View} view */
function update(element, { props, children }) {
  const before = drawnProps.get(element) ?? {};
  drawnProps.set(element, props);
  for (const name in { ...before, ...props }) {
    const value = props[name];
    if (name === 'key' || value === before[name]) continue;
    if (name === 'ref') value?.(element);
    else if (name === 'style') for (const property in { ...before.style, ...value }) element.style.setProperty(property, value?.[property] ?? null);
    else if (name.startsWith('on') || name === 'value') Reflect.set(element, name, value ?? null);
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : value);
  }
  draw(element, children);
}
