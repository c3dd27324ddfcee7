package node

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"shardwright.example/shardwright/internal/pb"
)

const (
	ms         = time.Millisecond
	testLease  = 1000 * ms
	leaseEnds  = 950 * ms
	testEpoch  = 1
	testLeader = "c"
)

// fixture is a node, and a host that writes its effects down as words.
type fixture struct {
	*Node
	t        *testing.T
	now      time.Duration
	effects  []string
	hello    *pb.Hello
	sequence uint64
	// The calls that are running, the oldest first.
	calls []*Instance
}

func newFixture(t *testing.T, config Config) *fixture {
	f := &fixture{t: t, now: 1}
	if config.Hello == nil {
		config.Hello = &pb.Hello{Node: "w1"}
	}
	f.Node = New(config, f)
	f.Tick(f.now)
	f.expect("connect", "hello")
	return f
}

// connected returns a node that has a lease, and holds nothing.
func connected(t *testing.T, config Config) *fixture {
	f := newFixture(t, config)
	f.welcome(nil)
	f.expect("holdings []")
	return f
}

// owning returns one that serves the owner 1, under the token 10.
func owning(t *testing.T, config Config) *fixture {
	f := connected(t, config)
	f.load(owner(1, 10))
	f.finish("")
	f.finish("")
	f.expect("Prepare 1", "Load 1", "acquired 1", "reports [1 SERVING]")
	return f
}

func (f *fixture) note(format string, args ...any) {
	f.effects = append(f.effects, fmt.Sprintf(format, args...))
}

func (f *fixture) Connect()                    { f.note("connect") }
func (f *fixture) Disconnect()                 { f.note("disconnect") }
func (f *fixture) Cancel(in *Instance)         { f.note("cancel %d", in.Load.Id) }
func (f *fixture) Renewed(time.Duration, bool) {}

func (f *fixture) Call(in *Instance, step Step) {
	f.calls = append(f.calls, in)
	f.note("%s %d", step, in.Load.Id)
}

func (f *fixture) EndOwnership(in *Instance, at time.Duration) {
	if at <= f.now {
		f.note("end %d", in.Load.Id)
	}
}

func (f *fixture) Event(kind EventKind, at time.Duration, in *Instance) {
	if at == f.now {
		f.note("%s %d", kind, in.Load.Id)
	} else {
		f.note("%s %d at %v", kind, in.Load.Id, at.Round(ms))
	}
}

func (f *fixture) Send(message *pb.NodeMessage) {
	switch m := message.Message.(type) {
	case *pb.NodeMessage_Hello:
		f.hello = m.Hello
		f.note("hello")
	case *pb.NodeMessage_Holdings:
		slices.SortFunc(m.Holdings.Reports, func(a, b *pb.Report) int { return int(a.Id) - int(b.Id) })
		f.note("holdings %s%s", words(m.Holdings.Reports), map[bool]string{true: " more"}[m.Holdings.More])
	case *pb.NodeMessage_Reports:
		f.note("reports %s", words(m.Reports.Reports))
	case *pb.NodeMessage_Heartbeat:
		f.note("heartbeat")
	case *pb.NodeMessage_Stopping:
		f.note("stopping")
	case *pb.NodeMessage_Goodbye:
		f.note("goodbye")
	}
}

func words(reports []*pb.Report) string {
	if len(reports) > 9 {
		return fmt.Sprint(len(reports))
	}
	var all []string
	for _, r := range reports {
		text := fmt.Sprint(r.Id, " ", strings.TrimPrefix(r.Status.String(), "REPORT_STATUS_"))
		if r.LagMs > 0 {
			text += fmt.Sprint(" lag ", r.LagMs)
		}
		all = append(all, strings.TrimSpace(text+" "+r.Error))
	}
	return "[" + strings.Join(all, ", ") + "]"
}

// expect compares the effects since its last call.
func (f *fixture) expect(want ...string) {
	f.t.Helper()
	if got := f.take(); !slices.Equal(got, want) {
		f.t.Fatalf("at %v:\n got %q\nwant %q", f.now, got, want)
	}
}

func (f *fixture) take() (effects []string) {
	f.Flush()
	effects, f.effects = f.effects, nil
	return effects
}

func (f *fixture) renewal(stamp uint64) *pb.Lease {
	return &pb.Lease{Stamp: stamp, LengthMs: uint64(testLease.Milliseconds())}
}

func (f *fixture) welcome(edit func(*pb.Welcome)) {
	welcome := &pb.Welcome{ClusterId: testLeader, Epoch: testEpoch, ClusterVersion: 2, Lease: f.renewal(f.hello.Stamp)}
	if edit != nil {
		edit(welcome)
	}
	f.Receive(&pb.LeaderMessage{Message: &pb.LeaderMessage_Welcome{Welcome: welcome}}, f.now)
}

func (f *fixture) renew(requested time.Duration) {
	f.Receive(&pb.LeaderMessage{Message: &pb.LeaderMessage_Lease{Lease: f.renewal(uint64(requested))}}, f.now)
}

// pass lets time go by under a lease that is renewed, and leaves the heartbeats out of the effects.
func (f *fixture) pass(d time.Duration) {
	for end := f.now + d; f.now < end; {
		f.now = min(end, f.Deadline())
		f.Tick(f.now)
		f.renew(f.now)
	}
	f.effects = slices.DeleteFunc(f.effects, func(effect string) bool { return effect == "heartbeat" })
}

// reconnect ends the stream, and waits for the next hello.
func (f *fixture) reconnect() {
	f.Closed(f.now)
	for f.link.state != connecting {
		f.now = f.Deadline()
		f.Tick(f.now)
	}
	f.take()
}

func (f *fixture) command(commands *pb.Commands) {
	if commands.Term == 0 {
		f.sequence++
		commands.Term, commands.Sequence = 5, f.sequence
	}
	f.Receive(&pb.LeaderMessage{Message: &pb.LeaderMessage_Commands{Commands: commands}}, f.now)
}

func (f *fixture) load(loads ...*pb.Load) { f.command(&pb.Commands{Loads: loads}) }
func (f *fixture) release(ids ...uint64)  { f.command(&pb.Commands{Releases: ids}) }

// finish ends the oldest call that is running.
func (f *fixture) finish(failure string) {
	in := f.calls[0]
	f.calls = f.calls[1:]
	f.Done(in, failure, f.now)
}

// owner is of channel 0, and has no token for 0.
func owner(id, token uint64) *pb.Load {
	load := &pb.Load{Id: id, Kind: pb.AssignmentKind_ASSIGNMENT_KIND_OWNER}
	if token > 0 {
		load.Token = &token
	}
	return load
}

func standby(id, version uint64) *pb.Load {
	return &pb.Load{Id: id, Kind: pb.AssignmentKind_ASSIGNMENT_KIND_OWNER, Standby: true, Version: version}
}

func reader(id, version uint64) *pb.Load {
	return &pb.Load{Id: id, Kind: pb.AssignmentKind_ASSIGNMENT_KIND_READER, Channel: uint32(id), Version: version}
}
