package raftnode

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/hashicorp/raft"
)

// An entry's data is the term that proposed it, the number of commands, and each
// command after its length. All numbers are unsigned varints.

var errMalformedEntry = errors.New("malformed log entry")

func encodeEntry(term uint64, batch []proposal) []byte {
	size := 2 * binary.MaxVarintLen64
	for _, p := range batch {
		size += binary.MaxVarintLen32 + len(p.command)
	}
	data := binary.AppendUvarint(make([]byte, 0, size), term)
	data = binary.AppendUvarint(data, uint64(len(batch)))
	for _, p := range batch {
		data = append(binary.AppendUvarint(data, uint64(len(p.command))), p.command...)
	}
	return data
}

func decodeEntryHeader(data []byte) (term, count uint64, rest []byte, err error) {
	term, n := binary.Uvarint(data)
	if n <= 0 {
		return 0, 0, nil, errMalformedEntry
	}
	count, m := binary.Uvarint(data[n:])
	if m <= 0 || count > uint64(len(data)) {
		return 0, 0, nil, errMalformedEntry
	}
	return term, count, data[n+m:], nil
}

// decodeEntry returns commands that share data's memory.
func decodeEntry(data []byte) (term uint64, commands [][]byte, err error) {
	term, count, data, err := decodeEntryHeader(data)
	if err != nil {
		return 0, nil, err
	}
	commands = make([][]byte, count)
	for i := range commands {
		size, n := binary.Uvarint(data)
		if n <= 0 || size > uint64(len(data)-n) {
			return 0, nil, errMalformedEntry
		}
		end := n + int(size)
		commands[i], data = data[n:end:end], data[end:]
	}
	if len(data) > 0 {
		return 0, nil, errMalformedEntry
	}
	return term, commands, nil
}

// applyEntry gives an entry's commands to the machine. An entry that reached the
// log in a later term than proposed it is void.
func applyEntry(machine StateMachine, entry *raft.Log) (results []any, void bool, err error) {
	term, commands, err := decodeEntry(entry.Data)
	if void = term != entry.Term; err != nil || void || len(commands) == 0 {
		return nil, void, err
	}
	results, err = machine.Apply(term, commands)
	if err == nil && len(results) != len(commands) {
		err = errors.New("the state machine did not return one result for each command")
	}
	return results, false, err
}

// wellFormed reports whether the library can take an entry without panicking.
func wellFormed(entry *raft.Log) bool {
	if entry.Type == raft.LogConfiguration {
		return survive(func() error { raft.DecodeConfiguration(entry.Data); return nil }) == nil
	}
	return entry.Type == raft.LogCommand || entry.Type == raft.LogNoop
}

// commandOverheadBytes stands for the work of replaying a command, however short.
const commandOverheadBytes = 128

// entryCost measures an entry, in bytes, for deciding on snapshots and trimming.
func entryCost(entry *raft.Log) int64 {
	var commands uint64
	if entry.Type == raft.LogCommand {
		_, commands, _, _ = decodeEntryHeader(entry.Data) // A malformed entry is reported when applied.
	}
	return int64(len(entry.Data)) + int64(commands+1)*commandOverheadBytes
}

// entryChecksum is stored with each entry, since raft-wal checks only its last append.
func entryChecksum(entry *raft.Log) []byte {
	head := binary.BigEndian.AppendUint64(make([]byte, 0, 17), entry.Index)
	head = append(binary.BigEndian.AppendUint64(head, entry.Term), byte(entry.Type))
	sum := crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, entry.Data)
	return binary.BigEndian.AppendUint32(head[:0], sum)
}
