package raftnode

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// Keys in the backend.
const (
	keyDirectory = "directory"
	keyBallot    = "ballot"
	keySegments  = "segments"
)

// Keys that the library uses.
const (
	keyCurrentTerm = "CurrentTerm"
	keyVoteTerm    = "LastVoteTerm"
	keyCandidate   = "LastVoteCand"
)

// errNotFound has the exact text that the library looks for.
var errNotFound = errors.New("not found")

// ballot is the current term and the last vote, stored as one value. The library
// writes a vote's term and candidate apart, and a crash between the two would
// pair the new term with the old candidate. Only its main loop uses a ballot.
type ballot struct {
	term      uint64
	voteTerm  uint64
	candidate []byte

	heldVoteTerm uint64 // Waits for its candidate.
}

func (b ballot) encode() []byte {
	data := binary.BigEndian.AppendUint64(nil, b.term)
	return withChecksum(append(binary.BigEndian.AppendUint64(data, b.voteTerm), b.candidate...))
}

func withChecksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

// loadChecked returns a value that was stored withChecksum.
func loadChecked(db interface{ Get([]byte) ([]byte, error) }, key string) ([]byte, error) {
	data, err := db.Get([]byte(key))
	if err != nil {
		return nil, err
	}
	end := len(data) - crc32.Size
	if end <= 0 || binary.BigEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli) {
		return nil, errors.New("the checksum is wrong")
	}
	return data[:end], nil
}

func (b *ballot) loadBallot(db backend) error {
	data, err := loadChecked(db, keyBallot)
	if err != nil {
		return fmt.Errorf("%s: the term and vote: %w", logFile, err)
	}
	*b = ballot{term: binary.BigEndian.Uint64(data), voteTerm: binary.BigEndian.Uint64(data[8:]), candidate: data[16:]}
	return nil
}

func (s *store) saveBallot(b ballot) error {
	return s.write(func() error { return s.db.Set([]byte(keyBallot), b.encode()) })
}

func (s *store) GetUint64(key []byte) (uint64, error) {
	switch string(key) {
	case keyCurrentTerm:
		return s.term, nil
	case keyVoteTerm:
		return s.voteTerm, nil
	}
	return 0, errNotFound
}

func (s *store) Get(key []byte) ([]byte, error) {
	if string(key) != keyCandidate || len(s.candidate) == 0 {
		return nil, errNotFound
	}
	return s.candidate, nil
}

func (s *store) SetUint64(key []byte, value uint64) error {
	switch string(key) {
	case keyCurrentTerm:
		if value != s.term {
			// The library would panic on an error. The failure has stopped the
			// node, and no vote or entry of this term can be stored after it.
			s.term = value
			_ = s.saveBallot(s.ballot)
		}
	case keyVoteTerm:
		s.heldVoteTerm = value
	default:
		return fmt.Errorf("unknown key %q", key)
	}
	return nil
}

func (s *store) Set(key, value []byte) error {
	if string(key) != keyCandidate {
		return fmt.Errorf("unknown key %q", key)
	}
	b := ballot{term: s.term, voteTerm: s.heldVoteTerm, candidate: value}
	if err := s.saveBallot(b); err != nil {
		return err
	}
	s.ballot = b
	return nil
}
