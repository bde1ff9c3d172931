package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// takenInterval is how often a waiting member looks whether another has started the job.
const takenInterval = 250 * time.Millisecond

// A period is the role's data under --once-per: the latest start of the job.
type period struct {
	Began  time.Time `json:"periodBegan"`
	Member string    `json:"member"`
	Epoch  uint64    `json:"epoch"`
}

// next returns when the period begins that a member which arrived at this time would start, or false
// if it arrived within this one. Schedulers jitter, so it may be early by a tenth of the length; it
// then counts as on time, so that a frequent scheduler cannot make the periods shorter.
func (p period) next(arrived time.Time, length time.Duration) (time.Time, bool) {
	due := p.Began.Add(length)
	if arrived.After(due) {
		return arrived, true
	}
	return due, !arrived.Before(due.Add(-length / 10))
}

// A once decides whether this run is the one that starts the job in its period. It is judged by when
// it registered, on the cluster's clock, so neither its host's clock nor a long wait for the role counts.
type once struct {
	*runner
	membership *client.Membership
	arrived    time.Time
	epoch      uint64
	claiming   atomic.Bool
	skipped    sync.Once
}

func (r *runner) arrive(ctx context.Context, m *client.Membership) (*once, error) {
	ctx, cancel := context.WithTimeout(ctx, r.CallTimeout)
	defer cancel()
	record, err := pb.NewClusterClient(r.client.Conn()).GetMember(ctx, &pb.GetMemberRequest{Id: m.ID()})
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's time: %w", err)
	}
	return &once{runner: r, membership: m, arrived: record.StateSince.AsTime(), epoch: record.Epoch}, nil
}

// look reads the role's data. It returns the period that this run would start, or nil if another has.
func (o *once) look(ctx context.Context) (*period, error) {
	role, err := o.client.Role(ctx, o.Role)
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return nil, err
	}
	var last period
	if data := strings.TrimSpace(role.GetData()); data != "" && (json.Unmarshal([]byte(data), &last) != nil || last.Began.IsZero()) {
		return nil, fmt.Errorf("--once-per keeps its record in the data of the role %q, which holds something else; use another role", o.Role)
	}
	if last.Member == o.Member.ID && last.Epoch == o.epoch {
		return &last, nil
	}
	began, due := last.next(o.arrived, o.OncePer)
	if !due {
		o.skipped.Do(func() {
			o.Logger.Info("job skipped; it was started in this period", "role", o.Role, "by", last.Member, "due", began)
		})
		return nil, nil
	}
	return &period{Began: began, Member: o.Member.ID, Epoch: o.epoch}, nil
}

// claim reports whether the job is this primary's to start, and if so records that before it starts.
func (o *once) claim(ctx context.Context, token uint64) (bool, error) {
	o.claiming.Store(true)
	mine, err := o.look(ctx)
	if mine == nil {
		return false, err
	}
	data, err := json.Marshal(mine)
	if err == nil {
		err = o.membership.SetRoleData(ctx, o.Role, token, string(data))
	}
	return err == nil, err
}

// awaitTaken reports whether another run took the period before this one did, or ctx ended. It spares
// the others a wait for the whole job.
func (o *once) awaitTaken(ctx context.Context) bool {
	for sleep.For(ctx, takenInterval) && !o.claiming.Load() {
		if mine, err := o.look(ctx); mine == nil && err == nil {
			return !o.claiming.Load()
		}
	}
	return false
}
