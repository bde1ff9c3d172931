package quorum

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

const memoryFile = "peers.json"

// remembered is what a node needs after a restart, before it has heard from a leader.
type remembered struct {
	HistoryID   string        `json:"history"`
	HistoryRank uint64        `json:"rank"`
	Founders    []voters.ID   `json:"founders,omitempty"`
	Voters      []voters.Peer `json:"voters,omitempty"`
}

// memory keeps that in a side file of the data directory. One goroutine at a time saves.
type memory struct {
	dir     *raftnode.Dir
	current atomic.Pointer[remembered]
}

func openMemory(dir *raftnode.Dir) (*memory, error) {
	m := &memory{dir: dir}
	var found remembered
	data, err := dir.Load(memoryFile)
	if err == nil {
		err = json.Unmarshal(data, &found)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("data directory %s %w: reading %s: %w", dir.Path(), raftnode.ErrDirDamaged, memoryFile, err)
	}
	switch history := dir.Identity().HistoryID; history {
	case "":
		// The file is written first, so a crash may leave it in a directory that joined nothing.
		found = remembered{}
	case found.HistoryID:
	default:
		// Only a restore or a recovery gives a directory a history without writing the file.
		return m, m.save(remembered{HistoryID: history, HistoryRank: max(found.HistoryRank+1, uint64(time.Now().UnixMicro()))})
	}
	m.current.Store(&found)
	return m, nil
}

func (m *memory) get() remembered { return *m.current.Load() }

func (m *memory) save(r remembered) error {
	data, err := json.Marshal(r)
	if err == nil {
		err = m.dir.Save(memoryFile, data)
	}
	if err != nil {
		return fmt.Errorf("remembering the voters in %s: %w", m.dir.Path(), err)
	}
	m.current.Store(&r)
	return nil
}

func decodeRoster(data []byte) (voters.Roster, error) {
	var roster voters.Roster
	if len(data) == 0 {
		return roster, nil
	}
	if err := json.Unmarshal(data, &roster); err != nil {
		return roster, fmt.Errorf("reading the replicated roster: %w", err)
	}
	return roster, nil
}
