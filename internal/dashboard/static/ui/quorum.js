/** @import { Cluster } from '../data/cluster.js' */
/** @import { Health, Quorum, Replica } from '../data/types.js' */
import { LAG_LIMIT } from '../data/verdict.js';
import { count, number, sentence } from '../data/words.js';
import { h } from './dom.js';
import { empty, mark, muted, panel, table } from './parts.js';

/** The panel of the controller's own nodes. @param {Cluster} cluster */
export function quorumPanel({ quorum, quorumError, health, feed }) {
  if (!quorum) return panel('Quorum', '', empty(quorumError ? 'Unknown: only a leader can describe the quorum, and none has answered.' : 'Loading…'), checks(health));
  const nodes = [quorum.voters, quorum.observers].flatMap((replicas) => replicas.toSorted((a, b) => a.id - b.id));
  const old = feed.stale || quorumError !== undefined;
  return panel('Quorum', [old && 'last known · ', `term ${quorum.term}`],
    h('div', { class: old && 'last-known' },
      figures(quorum),
      quorum.pendingChange && h('p.note', {}, mark('info', sentence(quorum.pendingChange))),
      table('Nodes', nodes, (node) => `${node.id} ${node.directoryId}`, [
        { title: 'Node', cell: (node) => h('span.name', { title: `version ${node.version || 'unknown'}, directory ${node.directoryId}` }, `Node ${node.id}`) },
        { title: 'Status', cell: status },
        { title: 'Address', class: 'mono', cell: (node) => node.address },
        { title: 'Lag', class: 'number', cell: (node) => (node.reachable ? number(node.lag) : muted('–')) },
      ])),
    checks(health));
}

/** @param {Quorum} quorum */
function figures({ leaderId, voters, failuresTolerated }) {
  const reachable = voters.filter((voter) => voter.reachable).length;
  const short = reachable < voters.length;
  /** @param {string} label @param {string} value @param {string | false} tone */
  const figure = (label, value, tone) => h('div.figure', { class: tone }, h('span', {}, label), ' ', h('strong', {}, value));
  return h('div.figures', {},
    figure('Leader', `Node ${leaderId}`, false),
    figure('Voters up', `${reachable} of ${voters.length}`, short && 'warn'),
    figure('Can take', count(Math.max(0, failuresTolerated), 'failure'), short && failuresTolerated < 1 && 'bad'));
}

/** @param {Replica} node */
function status(node) {
  const role = node.status.replace('REPLICA_STATUS_', '').replace('_', ' ').toLowerCase();
  if (!node.reachable) return mark('bad', role === 'observer' ? 'observer, unreachable' : 'unreachable');
  return mark(role === 'leader' ? 'info' : Number(node.lag) > LAG_LIMIT ? 'warn' : 'ok', role);
}

/** @param {Health | undefined} health */
const checks = (health) => health && h('footer.spaced.checks', {}, muted('Checks on this node'),
  Object.entries(health.details).map(([name, check]) =>
    mark(check.isHealthy ? 'ok' : 'bad', [name, check.isHealthy ? h('span.unseen', {}, ' passes') : ' fails'])));
