package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
)

// A host is host:port. ksqlDB has written it both as that string and as an object.
type host string

func (h *host) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		var parts struct {
			Host string `json:"host"`
			Port int    `json:"port"`
		}
		if json.Unmarshal(data, &parts) != nil {
			return errors.New(`the host is neither "host:port" nor {"host":"host","port":port}`)
		}
		text = net.JoinHostPort(strings.Trim(strings.TrimSpace(parts.Host), "[]"), strconv.Itoa(parts.Port))
	}
	address, err := bootstrap.ParseAddress(text)
	*h = host(address)
	return err
}

type hostLags struct {
	Stores       map[string]*storeLags `json:"stateStoreLags"`
	UpdateTimeMs int64                 `json:"updateTimeMs"`
}

type storeLags struct {
	Partitions map[int32]partitionLag `json:"lagByPartition"`
	Size       int                    `json:"size"`
}

type partitionLag struct {
	Current int64 `json:"currentOffsetPosition"`
	End     int64 `json:"endOffsetPosition"`
	Lag     int64 `json:"offsetLag"`
}

func (p partitionLag) behind() int64 { return max(0, p.End-p.Current) }

// A report is kept as positions: STORE/PARTITION is the current offset, and the suffixes below
// give the rest. The lag takes a position only if it is not the difference of the two offsets.
const (
	endSuffix          = "/end"
	lagSuffix          = "/lag"
	updateTimePosition = "updateTimeMs"
)

// noLags is shared, and never written to.
var noLags = hostLags{Stores: map[string]*storeLags{}}

func (l *hostLags) positions() map[string]int64 {
	positions := map[string]int64{updateTimePosition: l.UpdateTimeMs}
	for store, lags := range l.Stores {
		if lags == nil {
			continue
		}
		for partition, p := range lags.Partitions {
			name := fmt.Sprintf("%s/%d", store, partition)
			positions[name], positions[name+endSuffix] = p.Current, p.End
			if p.Lag != p.behind() {
				positions[name+lagSuffix] = p.Lag
			}
		}
	}
	return positions
}

// lagsOf is the reverse of positions. Positions that are no such report give an empty one.
func lagsOf(positions map[string]int64) hostLags {
	updated, reported := positions[updateTimePosition]
	if !reported {
		return noLags
	}
	lags := hostLags{Stores: map[string]*storeLags{}, UpdateTimeMs: updated}
	for name, current := range positions {
		slash := strings.LastIndexByte(name, '/')
		partition, err := strconv.ParseInt(name[slash+1:], 10, 32)
		if slash < 0 || err != nil {
			continue
		}
		p := partitionLag{Current: current, End: positions[name+endSuffix]}
		if p.Lag, reported = positions[name+lagSuffix]; !reported {
			p.Lag = p.behind()
		}
		store := lags.Stores[name[:slash]]
		if store == nil {
			store = &storeLags{Partitions: map[int32]partitionLag{}}
			lags.Stores[name[:slash]] = store
		}
		store.Partitions[int32(partition)] = p
		store.Size = len(store.Partitions)
	}
	return lags
}

// maxReportDelay is how much older than the kept report another may be and still count as late.
// A longer way back is a clock that was set back, which must not freeze the host's lags.
const maxReportDelay = time.Minute

// overtaken reports whether a report has arrived after a later one from the same host.
func overtaken(report, kept map[string]int64) bool {
	keptTime, reported := kept[updateTimePosition]
	delay := keptTime - report[updateTimePosition]
	return reported && delay > 0 && delay <= maxReportDelay.Milliseconds()
}
