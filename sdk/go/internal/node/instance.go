package node

import "shardwright.example/shardwright/internal/pb"

// stage is the last step that succeeded.
type stage int

const (
	empty stage = iota
	prepared
	loaded
)

// An Instance is an assignment from its load command until user code has released it. An id can be loaded again
// while its last instance is still being released.
type Instance struct {
	// Load is the newest command that had something new. It is replaced, and never edited.
	Load *pb.Load
	// Standby stays set once it is granted.
	Standby bool
	// Successor is the next owner, once the leader has named one.
	Successor *pb.Peer

	// Rises with each instance.
	number  uint64
	stage   stage
	running Step
	leaving bool
	// Set if it leaves because it failed.
	failure string
	// It has had this event, and none since.
	announced EventKind
	// A reader has a checkpoint that user code has yet to be told.
	outdated bool
	// Set for a standby, until it is granted.
	lag *lag
}

// item is what user code sees as one thing, whatever its id, token or replica.
type item struct {
	kind                pb.AssignmentKind
	channel             uint32
	collection, segment string
}

func (in *Instance) item() item {
	return item{in.Load.Kind, in.Load.Channel, in.Load.Collection, in.Load.GetSegment()}
}

func (in *Instance) isOwner() bool { return in.Load.Kind == pb.AssignmentKind_ASSIGNMENT_KIND_OWNER }

// nextStep is empty if the instance needs no call now.
func (in *Instance) nextStep() Step {
	switch {
	case in.leaving && in.stage == prepared:
		return Discard
	case in.leaving && in.stage == loaded:
		return Release
	case in.leaving:
		return ""
	case in.stage == empty && in.isOwner():
		return Prepare
	case in.stage == empty, in.stage == prepared && in.Load.Token != nil:
		return Load
	case in.stage == prepared && in.lag != nil && in.lag.needsCall():
		return CatchUp
	case in.outdated:
		return Update
	}
	return ""
}

// state is a report without its id.
type state struct {
	status         pb.ReportStatus
	version, lagMs uint64
	failure        string
}

func (in *Instance) state() state {
	s := state{status: pb.ReportStatus_REPORT_STATUS_LOADING, version: in.Load.Version}
	switch {
	case in.leaving:
		s.status = pb.ReportStatus_REPORT_STATUS_RELEASING
	case in.stage == loaded:
		s.status = pb.ReportStatus_REPORT_STATUS_SERVING
	case in.stage == prepared && in.Load.Token == nil:
		s.status = pb.ReportStatus_REPORT_STATUS_PREPARED
		if in.lag != nil {
			s.lagMs, s.failure = uint64(in.lag.rounded.Milliseconds()), in.lag.failure
		}
	}
	return s
}

func (in *Instance) report() *pb.Report {
	s := in.state()
	return &pb.Report{Id: in.Load.Id, Status: s.status, Version: s.version, LagMs: s.lagMs, Error: s.failure}
}

// lastReport says that the node has forgotten an id.
func lastReport(id uint64, failure string) *pb.Report {
	if failure != "" {
		return &pb.Report{Id: id, Status: pb.ReportStatus_REPORT_STATUS_FAILED, Error: failure}
	}
	return &pb.Report{Id: id, Status: pb.ReportStatus_REPORT_STATUS_RELEASED}
}
