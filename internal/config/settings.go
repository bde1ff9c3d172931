// Package config holds a node's settings, and reads them from flags, variables and a YAML file.
package config

import "time"

// Settings are what "controller serve" takes. Each tag is the name of the flag and of the YAML key.
type Settings struct {
	NodeID           int32  `koanf:"node-id"`
	DataDir          string `koanf:"data-dir"`
	Listen           string `koanf:"listen"`
	HTTPListen       string `koanf:"http-listen"`
	Advertise        string `koanf:"advertise"`
	Voters           string `koanf:"voters"`
	BootstrapServers string `koanf:"bootstrap-servers"`
	Voter            bool   `koanf:"voter"`
	ClusterID        string `koanf:"cluster-id"`
	Insecure         bool   `koanf:"insecure"`

	LeaderTimeout       time.Duration `koanf:"leader-timeout"`
	DiskTimeout         time.Duration `koanf:"disk-timeout"`
	SessionTimeout      time.Duration `koanf:"session-timeout"`
	MaxSessionTimeout   time.Duration `koanf:"max-session-timeout"`
	HeartbeatInterval   time.Duration `koanf:"heartbeat-interval"`
	MaxHeartbeatRate    int           `koanf:"max-heartbeat-rate"`
	MissedHeartbeats    int           `koanf:"missed-heartbeats"`
	ReceivedHeartbeats  int           `koanf:"received-heartbeats"`
	Retention           time.Duration `koanf:"retention"`
	RequestTimeout      time.Duration `koanf:"request-timeout"`
	RetryBackoff        time.Duration `koanf:"retry-backoff"`
	HealthcheckInterval time.Duration `koanf:"healthcheck-interval"`

	MaxMembers    uint64 `koanf:"max-members"`
	MaxItems      uint64 `koanf:"max-items"`
	MaxStateBytes uint64 `koanf:"max-state-bytes"`
	// FeedBytes is how much of the recent changes the node keeps for readers that are behind.
	FeedBytes int `koanf:"feed-bytes"`

	LogFormat string `koanf:"log-format"`
	LogLevel  string `koanf:"log-level"`
	Pprof     bool   `koanf:"pprof"`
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
		LogFormat: "text", LogLevel: "info",
	}
}
