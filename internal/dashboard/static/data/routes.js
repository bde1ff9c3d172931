// Places in the dashboard, which live in the URL's fragment: #/SECTION/NAME?PARAMS.

/** @typedef {{section: string, name: string, params: URLSearchParams}} Route */

/**
 * @param {string} section
 * @param {string} [name]
 * @param {URLSearchParams | Record<string, string>} [params]
 */
export function href(section, name = '', params = {}) {
  const query = String(new URLSearchParams(params));
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${query && `?${query}`}`;
}

/** @param {string} fragment @returns {Route} */
export function parseRoute(fragment) {
  const [, section = '', name = '', query = ''] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(fragment) ?? [];
  const params = new URLSearchParams(query);
  try {
    return { section, name: decodeURIComponent(name), params };
  } catch {
    return { section, name, params }; // It was typed with a bare percent sign.
  }
}
