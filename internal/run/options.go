// Package run makes any program a member of a cluster.
//
// The member is ready only while its check passes, is made unready before a stop signal reaches
// the command, and leaves when the command exits. Without a role the command runs whatever becomes
// of the controllers. With one it runs only while the member is primary, and its whole process
// group is gone before the lease ends.
package run

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Options say what to run, and as whom. Errors name them by their flags.
type Options struct {
	Member client.Member
	// Command may be empty, to hold the membership only.
	Command   []string
	Check     Check
	ItemsFile string

	Role     string
	Priority int32
	// OncePer, if not zero, skips the command when it has already been started in this period.
	OncePer time.Duration
	// StopGrace is the time between SIGTERM and SIGKILL; zero chooses one.
	StopGrace time.Duration

	// CallTimeout bounds each call that the command's start or end waits for.
	CallTimeout time.Duration
	// Explain makes a lasting error of one that only looks as if the controllers were away.
	Explain func(error) error
	Logger  *slog.Logger
}

// Validate refuses options that could not work, without asking the cluster.
func (o Options) Validate() error {
	m := o.Member
	switch {
	case m.ID == "":
		return errors.New("--id is required; give each member a name of its own, such as its host's")
	case o.Role == "" && (o.OncePer != 0 || o.Priority != 0):
		return errors.New("--once-per and --priority need --role")
	case o.OncePer != 0 && len(o.Command) == 0:
		return errors.New("--once-per needs a command, after --")
	case m.SessionTimeout != 0 && m.SessionTimeout < membership.MinSessionTimeout:
		return fmt.Errorf("--session-timeout is %v; it must be at least %v", m.SessionTimeout, membership.MinSessionTimeout)
	}
	if o.Role != "" {
		if err := membership.CheckName("role", o.Role); err != nil {
			return err
		}
		if _, err := o.roleGrace(m.SessionTimeout); err != nil && m.SessionTimeout != 0 {
			return err
		}
	}
	return cmp.Or(o.Check.validate(),
		membership.CheckRegistration(&pb.RegisterRequest{Id: m.ID, Address: m.Address, Group: m.Group, Labels: m.Labels}))
}

// roleGrace returns the grace of a primary's command. The command is asked to stop when only the
// grace is left of the lease, so the rest of the timeout must hold a beat and a change of leader.
func (o Options) roleGrace(sessionTimeout time.Duration) (time.Duration, error) {
	if o.StopGrace > sessionTimeout/2 {
		return 0, fmt.Errorf("--stop-grace %v is more than half of the session timeout, %v, so the lease cannot cover it; shorten it, or give --session-timeout %v",
			o.StopGrace, sessionTimeout, 2*o.StopGrace)
	}
	return cmp.Or(o.StopGrace, sessionTimeout/5), nil
}

// ParseLabels reads labels written as name=value.
func ParseLabels(pairs []string) (map[string]string, error) {
	labels := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !found || name == "" {
			return nil, fmt.Errorf("--label %q is not name=value", pair)
		}
		if earlier, repeated := labels[name]; repeated && earlier != value {
			return nil, fmt.Errorf("--label gives %q two values; keep one of them", name)
		}
		labels[name] = value
	}
	return labels, nil
}
