// Joins the group "web" and prints each change of its members: node member.js ID [HOST:PORT]
// It exits at the first error. A real member would turn to another node, and register anew.

/** @import { ProtoGrpcType } from './types/members.js' */
/** @import { FetchResponse__Output } from './types/rollcall/v1/FetchResponse.js' */
import { randomUUID } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';

const [id = 'node-js', address = '127.0.0.1:7400'] = process.argv.slice(2);
const includeDirs = [fileURLToPath(new URL('../../proto', import.meta.url))];
// Epochs are 64 bits wide, so they are kept as strings.
const protos = loadSync('rollcall/v1/members.proto', { includeDirs, longs: String, enums: String, defaults: true });
const { v1 } = /** @type {ProtoGrpcType} */ (/** @type {unknown} */ (grpc.loadPackageDefinition(protos))).rollcall;
const members = new v1.Members(address, grpc.credentials.createInsecure());
const cluster = new v1.Cluster(address, grpc.credentials.createInsecure());

const incarnation = randomUUID();
members.register({ id, incarnation, group: 'web' }, (error, joined) => {
  if (!joined?.heartbeatInterval) throw error;
  const { epoch, heartbeatInterval: { seconds, nanos } } = joined;
  const beat = () => members.heartbeat({ id, epoch, incarnation }, (error) => { if (error) throw error; });
  setInterval(beat, Number(seconds) * 1e3 + nanos / 1e6);
});

cluster.fetch({ filter: { groups: ['web'] } }).on('data', (/** @type {FetchResponse__Output} */ page) => {
  for (const member of page.changes.flatMap((change) => change.members)) console.log(member.id, member.state);
});
