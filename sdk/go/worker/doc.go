// Package worker runs a node of a Shardwright cluster. It registers, keeps its lease and follows the leader by
// itself, and calls a [Handler] for the work that it is given.
//
// A node is given three kinds of [Assignment]. An owner is the one node that may act for a channel: it holds an
// [Ownership], which is a context that ends before the node's lease does. A reader serves a channel's reads in one
// replica, and a segment is a copy of sealed data. Those two go on serving when the lease runs out.
//
// Most workers need only [Run] and [Handler.Own].
package worker
