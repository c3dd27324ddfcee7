// Package node is a node's side of the worker protocol, as a state machine. It reads no clock, starts no goroutine and
// does no I/O: each input comes with the time, and each effect is a call of the Host.
//
// Times are durations since any fixed moment.
package node

import (
	"time"

	"shardwright.example/shardwright/internal/pb"
)

// Host executes a node's effects. Its methods must not block, and must not call the node.
type Host interface {
	// Connect opens a stream, to another member than the last if there is one.
	Connect()
	// Disconnect drops the stream, with all that it has yet to deliver.
	Disconnect()
	Send(*pb.NodeMessage)
	// Call runs user code. Each call is answered with Node.Done.
	Call(*Instance, Step)
	// Cancel says that the running call is no longer wanted.
	Cancel(*Instance)
	// Renewed gives the lease's new end. With first set, the node had no lease.
	Renewed(end time.Duration, first bool)
	// EndOwnership says that an ownership ends by at, whatever renewals follow.
	EndOwnership(in *Instance, at time.Duration)
	Event(kind EventKind, at time.Duration, in *Instance)
}

// Step is a call of user code.
type Step string

const (
	Prepare Step = "Prepare"
	CatchUp Step = "CatchUp"
	Discard Step = "Discard"
	Load    Step = "Load"
	Update  Step = "Update"
	Release Step = "Release"
)

// EventKind is as in package worker.
type EventKind string

const (
	Acquired  EventKind = "acquired"
	Released  EventKind = "released"
	Lost      EventKind = "lost"
	Prepared  EventKind = "prepared"
	Discarded EventKind = "discarded"
)

// Exit says why a node ended.
type Exit int

const (
	Stopped Exit = iota + 1
	Replaced
	Removed
)

const (
	// never is later than any deadline.
	never = time.Duration(1<<63 - 1)
	// maxDuration keeps sums of times far from overflow, whatever a caller or a leader says.
	maxDuration = 365 * 24 * time.Hour
)
