// Package config holds a node's settings, and reads them from flags, variables and a YAML file.
package config

import (
	"time"

	"github.com/rollcall/rollcall/internal/certs"
)

// Settings are what "controller serve" takes. A field is the whole definition of a setting: its
// koanf tag names the flag, the variable and the YAML key.
type Settings struct {
	NodeID           int32  `koanf:"node-id" help:"number of this node; required with --voters or --bootstrap-servers"`
	DataDir          string `koanf:"data-dir" help:"where the node keeps its log and snapshots"`
	Listen           string `koanf:"listen" help:"host:port for gRPC, from clients and other nodes"`
	HTTPListen       string `koanf:"http-listen" help:"host:port for HTTP: the JSON API, probes, metrics and the dashboard"`
	Advertise        string `koanf:"advertise" help:"host:port at which others reach this node (default: the listen address)"`
	Voters           string `koanf:"voters" help:"the founding set: 1@host:port,2@host:port,..."`
	BootstrapServers string `koanf:"bootstrap-servers" help:"join the cluster at host:port,... as an observer"`
	Voter            bool   `koanf:"voter" help:"with --bootstrap-servers: become a voter once caught up"`
	ClusterID        string `koanf:"cluster-id" help:"never found a cluster, and refuse any but this one"`
	Insecure         bool   `koanf:"insecure" help:"allow listening beyond loopback without TLS"`

	TLSDir  string `koanf:"tls-dir" help:"serve both ports with TLS, from ca.crt, tls.crt and tls.key in this directory"`
	TLSCA   string `koanf:"tls-ca" help:"PEM file of the CAs that sign nodes and clients"`
	TLSCert string `koanf:"tls-cert" help:"PEM file of the node's certificate"`
	TLSKey  string `koanf:"tls-key" help:"PEM file of that certificate's key"`

	LeaderTimeout       time.Duration `koanf:"leader-timeout" help:"silence before the leader is replaced"`
	DiskTimeout         time.Duration `koanf:"disk-timeout" help:"how long a write may stall before the leader is replaced"`
	SessionTimeout      time.Duration `koanf:"session-timeout" help:"silence before a member that names no timeout is dead"`
	MaxSessionTimeout   time.Duration `koanf:"max-session-timeout" help:"the longest session timeout that a member may ask for"`
	HeartbeatInterval   time.Duration `koanf:"heartbeat-interval" help:"beat interval of streaming members that name none"`
	MaxHeartbeatRate    int           `koanf:"max-heartbeat-rate" help:"beats a second past which the leader lengthens the intervals that it chose"`
	MissedHeartbeats    int           `koanf:"missed-heartbeats" help:"missed beats before a member is suspect"`
	ReceivedHeartbeats  int           `koanf:"received-heartbeats" help:"beats in a row before a suspect member is alive again"`
	Retention           time.Duration `koanf:"retention" help:"how long dead and departed members are kept"`
	RequestTimeout      time.Duration `koanf:"request-timeout" help:"how long a call waits for a leader, or for another node"`
	RetryBackoff        time.Duration `koanf:"retry-backoff" help:"pause before a node that failed is tried again"`
	HealthcheckInterval time.Duration `koanf:"healthcheck-interval" help:"how long the results of health checks are cached"`

	MaxMembers    uint64 `koanf:"max-members" help:"the most members, retained ones included"`
	MaxItems      uint64 `koanf:"max-items" help:"the most items"`
	MaxStateBytes uint64 `koanf:"max-state-bytes" help:"the largest size of the replicated state"`
	// FeedBytes is how much of the recent changes the node keeps for readers that are behind.
	FeedBytes int `koanf:"feed-bytes" help:"recent changes kept for readers that are behind"`

	MaxConnections  int `koanf:"max-connections" help:"the most connections from clients, on both ports together"`
	MaxStreams      int `koanf:"max-streams" help:"the most open streams and long polls"`
	MaxCalls        int `koanf:"max-calls" help:"calls in progress past which new work is refused as BUSY"`
	MaxTransitBytes int `koanf:"max-transit-bytes" help:"the most held of requests still arriving and answers not yet taken"`

	LogFormat string `koanf:"log-format" help:"text or json"`
	LogLevel  string `koanf:"log-level" help:"debug, info, warn or error"`
	Pprof     bool   `koanf:"pprof" help:"serve Go profiles over HTTP under /debug/pprof/"`
}

// Default returns the settings of a one-voter cluster on loopback.
func Default() Settings {
	return Settings{
		NodeID: 1, DataDir: "./rollcall-data", Listen: "127.0.0.1:7400", HTTPListen: "127.0.0.1:7480",
		LeaderTimeout: 400 * time.Millisecond, DiskTimeout: 2 * time.Second,
		SessionTimeout: 5 * time.Second, MaxSessionTimeout: time.Minute,
		HeartbeatInterval: 200 * time.Millisecond, MaxHeartbeatRate: 10_000, MissedHeartbeats: 3, ReceivedHeartbeats: 2,
		Retention: 10 * time.Minute, RequestTimeout: 2 * time.Second, RetryBackoff: 20 * time.Millisecond,
		HealthcheckInterval: time.Second,
		MaxMembers:          200_000, MaxItems: 10_000_000, MaxStateBytes: 4 << 30, FeedBytes: 16 << 20,
		MaxConnections: 32768, MaxStreams: 65536, MaxCalls: 8192, MaxTransitBytes: 256 << 20,
		LogFormat: "text", LogLevel: "info",
	}
}

// TLSFiles returns the paths of the node's certificates, which are all empty without TLS.
func (s Settings) TLSFiles() certs.Files {
	return certs.Files{CA: s.TLSCA, Cert: s.TLSCert, Key: s.TLSKey}.Or(s.TLSDir)
}
