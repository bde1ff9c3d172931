// The API's messages, as far as the dashboard reads them. 64-bit numbers, times and durations are strings.

/**
 * @typedef {object} Member
 * @property {string} id
 * @property {string} address
 * @property {string} group
 * @property {Record<string, string>} labels
 * @property {string} state
 * @property {boolean} ready
 * @property {boolean} draining
 * @property {boolean} evicted
 * @property {string} epoch
 * @property {string} reason
 * @property {string} [lastHeard]
 * @property {string} [stateSince]
 * @property {string} [sessionTimeout]
 * @property {string} [heartbeatInterval]
 * @property {Record<string, string>} positions
 * @property {number} flaps
 * @property {boolean} itemsDormant
 * @property {number} itemCount
 */

/**
 * @typedef {object} Role
 * @property {string} name
 * @property {string} primary
 * @property {string} token
 * @property {{memberId: string, priority: number, maxLag: string}[]} candidates
 * @property {string} data
 * @property {string} reason
 * @property {{to: string, from: string}} [handover]
 * @property {string} position
 * @property {string} highestPosition
 * @property {string} [since]
 */

/**
 * @typedef {object} Replica
 * @property {number} id
 * @property {string} directoryId
 * @property {string} address
 * @property {string} lag
 * @property {string} status
 * @property {boolean} reachable
 * @property {string} [lastFetch]
 * @property {string} version
 */

/**
 * @typedef {object} Quorum
 * @property {number} leaderId
 * @property {string} term
 * @property {Replica[]} voters
 * @property {Replica[]} observers
 * @property {number} failuresTolerated
 * @property {string} pendingChange
 */

/**
 * @typedef {object} Link
 * @property {string} name
 * @property {string} upstream
 * @property {string} upstreamClusterId
 * @property {string[]} groups
 * @property {boolean} mirror
 * @property {boolean} heartbeats
 * @property {boolean} checkpoints
 * @property {string} heartbeatInterval
 * @property {string} checkpointInterval
 * @property {string} state
 * @property {string} reason
 * @property {{state: string}} mirrorCondition
 * @property {{state: string}} heartbeatCondition
 * @property {{time: string, roundTrip: string, lag: string}} [lastHeartbeat]
 * @property {unknown[]} keptCheckpoints
 * @property {string} loadedRevision
 * @property {string} upstreamRevision
 * @property {string} members
 * @property {string} items
 * @property {string} roles
 * @property {string} stagedItems
 */

/**
 * @typedef {object} Change
 * @property {{id: string}[]} removedMembers
 * @property {Member[]} members
 * @property {string[]} removedRoles
 * @property {Role[]} roles
 * @property {ClusterEvent[]} events
 */

/** @typedef {{revision: string, time: string, kind: string, memberId: string, role: string, reason: string, actor: string, group: string}} ClusterEvent */
/** @typedef {{key: string, value: string, memberId: string}} Item */
/** @typedef {'alive' | 'suspect' | 'dead' | 'left'} State */
/** @typedef {Record<State, number>} Counts */
/** @typedef {{clusterId: string, revision: string, members: Counts, groups: Record<string, Counts>, items: string, roles: string}} Status */
/** @typedef {{details: Record<string, {isHealthy: boolean, reason?: string}>}} Health */
/** @typedef {{cursor: string, reset: boolean, more: boolean, partial: boolean, changes: Change[]}} FeedPage */

export {};
