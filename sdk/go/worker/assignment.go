package worker

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"slices"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/node"
	"shardwright.example/shardwright/internal/pb"
)

// Assignment is one thing on this node: a channel to own, a channel's reads to serve, or a segment to hold. Each call
// of the handler gets one of its own, which does not change.
type Assignment struct {
	Kind shardwright.Kind
	// Collection is "C", or "DB/C" outside the database "default".
	Collection string
	// Channel is the channel, or the channel that the segment belongs to.
	Channel uint32
	// Replica is set for a reader or a segment.
	Replica uint32
	// Segment and Rows are a segment's id and size.
	Segment string
	Rows    uint64
	// Token is higher than that of every earlier owner. It is 0 until ownership is granted.
	Token uint64
	// Checkpoint is empty until one is committed. For an owner with a token it is the channel's as it stood at the
	// grant, and for one without the latest. For a reader it is that of its replica's route.
	Checkpoint []byte
	// Version is the version of the channel that Checkpoint belongs to.
	Version uint64

	// Range holds the keys of an owner's or a reader's channel, and never changes. It is nil if the stream passes
	// through a member of release 1.
	Range *shardwright.HashRange
	// Succeeds lists the channels that this one was split or merged from, until its first commit. An owner raises the
	// fences that their storage has to its own token, before it reads their data, acts or commits.
	Succeeds []uint32
	// Inherited has their checkpoints, which cover Range in order. With more than one, Checkpoint is empty.
	Inherited []shardwright.RangeCheckpoint

	// Standby is set for an owner that was prepared as a standby, also once it is granted.
	Standby bool
	// PresentOwner is set in Prepare and CatchUp if the channel has an owner. State can be copied from there.
	PresentOwner *Peer
	// NextOwner is set in an owner's Release if it hands over to another node. Requests can be forwarded there.
	NextOwner *Peer

	ownership *Ownership
	reporter  *reporter
}

// Peer is the other node of a hand-over.
type Peer struct{ Node, Address string }

var kinds = map[pb.AssignmentKind]shardwright.Kind{
	pb.AssignmentKind_ASSIGNMENT_KIND_OWNER:   shardwright.KindOwner,
	pb.AssignmentKind_ASSIGNMENT_KIND_READER:  shardwright.KindReader,
	pb.AssignmentKind_ASSIGNMENT_KIND_SEGMENT: shardwright.KindSegment,
}

func newAssignment(in *node.Instance) *Assignment {
	load := in.Load
	a := &Assignment{
		Kind:       kinds[load.Kind],
		Collection: load.Collection,
		Channel:    load.Channel,
		Replica:    load.GetReplica(),
		Segment:    load.GetSegment(),
		Rows:       load.Rows,
		Token:      load.GetToken(),
		Checkpoint: bytes.Clone(load.Checkpoint),
		Version:    load.Version,
		Succeeds:   slices.Clone(load.Succeeds),
		Standby:    in.Standby,
		NextOwner:  newPeer(in.Successor),
	}
	if load.Token == nil {
		a.PresentOwner = newPeer(load.Owner)
	}
	if load.Range != nil {
		a.Range = new(newRange(load.Range))
	}
	for _, part := range load.Inherited {
		a.Inherited = append(a.Inherited, shardwright.RangeCheckpoint{
			Channel: part.Channel, Range: newRange(part.Range), Checkpoint: bytes.Clone(part.Checkpoint),
		})
	}
	return a
}

func newPeer(peer *pb.Peer) *Peer {
	if peer == nil {
		return nil
	}
	return &Peer{peer.Node, peer.Address}
}

func newRange(r *pb.HashRange) shardwright.HashRange {
	return shardwright.HashRange{Root: r.GetRoot(), Roots: r.GetRoots(), First: r.GetFirst(), Last: r.GetLast()}
}

// Checkpoints says where to start from, with a checkpoint for each part of Range in order. That is the channel's own, or
// else those that it has inherited. It is empty for a segment.
//
// If Range is nil, there is one part, whose range holds every key. So use a part's range only to test keys, and not to
// learn the channel's root.
func (a *Assignment) Checkpoints() []shardwright.RangeCheckpoint {
	if len(a.Inherited) > 0 || a.Kind == shardwright.KindSegment {
		return a.Inherited
	}
	keys := shardwright.HashRange{Roots: 1, Last: math.MaxUint64}
	if a.Range != nil {
		keys = *a.Range
	}
	return []shardwright.RangeCheckpoint{{Channel: a.Channel, Range: keys, Checkpoint: a.Checkpoint}}
}

// Ownership is the right to act for the channel, in an owner's Load and Release. It is nil otherwise.
func (a *Assignment) Ownership() *Ownership { return a.ownership }

// Report tells the cluster what the assignment uses now, such as {"cpu": 0.5, "memory": 2e9}. Call it every second or
// so, from Load until Release. It never waits.
//
// The cluster averages the median of the last three reports of each resource, and balances by that. A report is refused
// if a number is negative, not finite or above 1e18, if it makes more than 16 resources, or if the node no longer holds
// the assignment.
func (a *Assignment) Report(uses map[string]float64) error {
	if a.reporter == nil {
		return fault.Invalid.New("this assignment cannot report: use the one that Load or Own was given")
	}
	if a.ownership != nil && a.ownership.Err() != nil {
		return a.reporter.refuse(a.ownership.staleToken())
	}
	return a.reporter.report(uses)
}

// String names the item, as in "owner of books/3".
func (a *Assignment) String() string {
	if a.Kind == shardwright.KindSegment {
		return fmt.Sprintf("segment %s of %s/%d", a.Segment, a.Collection, a.Channel)
	}
	return fmt.Sprintf("%s of %s/%d", a.Kind, a.Collection, a.Channel)
}

// LogValue keeps the checkpoint out of logs.
func (a *Assignment) LogValue() slog.Value { return slog.StringValue(a.String()) }
