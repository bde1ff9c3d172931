import { access } from '../data/api.js';
import { h } from './dom.js';

/** @param {HTMLElement} element It is in the document once the drawing is done. */
const takeFocus = (element) => queueMicrotask(() => element.focus());

/** The form that asks for an access token. @param {() => void} changed */
export function signIn(changed) {
  /** @param {SubmitEvent} event */
  const submit = (event) => {
    event.preventDefault();
    const token = new FormData(/** @type {HTMLFormElement} */ (event.target)).get('token');
    access.use(String(token).trim().replace(/^Bearer\s+/i, ''));
    changed();
  };
  return h('main.signin', { key: 'sign in' }, h('form.panel', { onsubmit: submit },
    h('img', { src: 'icon.svg', alt: '', width: 32, height: 32 }),
    h('h1', { tabindex: -1 }, 'Sign in to Rollcall'),
    h('p.muted', {}, 'This cluster needs an access token that may read. It is kept in this tab until you close it.'),
    h('label', { for: 'token' }, 'Access token'),
    // The pattern is what an HTTP header can carry.
    h('input', { id: 'token', name: 'token', type: 'password', required: true, ref: takeFocus, autocomplete: 'off', pattern: '\\s*[ -~]+\\s*', title: 'A token has only ASCII letters, digits and punctuation.' }),
    access.token() && h('p.refusal', { role: 'alert' }, 'The cluster refused that token. Check that it is complete and still valid.'),
    h('button.primary', {}, 'Sign in')));
}
