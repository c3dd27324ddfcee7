package worker

import "context"

// Handler is what a worker does with its assignments. Each function may be nil. A node without Load still takes
// readers and segments, and is in their routes, unless it has [Config.NoReads].
//
// Calls for different items run concurrently, each on its own goroutine. Calls for one item (one channel's owner, one
// channel's reader, or one segment) never overlap, even when it is lost and granted again. A call may take as long as it
// needs without delaying a heartbeat or another item.
//
// An error or a panic fails that assignment alone. The cluster then tries again with back-off and on other nodes, and
// `shardwright explain` shows the error.
//
// Except in Own, ctx ends when the function returns, so work that outlasts a call needs another context.
type Handler struct {
	// Own acts for a channel until ctx ends, which it does when the channel is to be handed over or the ownership is
	// lost. It starts after Load, and Release waits for it to return. By then the channel counts as served, so restore
	// in Load what requests need.
	//
	// In a hand-over own stays live until then, so Own can finish its work and commit. If it returns nil early, the
	// node keeps the channel.
	Own func(ctx context.Context, own *Ownership) error

	// Load loads an assignment of any kind, and returns once it serves. After an error the node must hold nothing of
	// it. ctx ends if the assignment is taken back meanwhile.
	Load func(ctx context.Context, a *Assignment) error

	// Release undoes a successful Load, also when the ownership was lost. For an owner, ctx ends with the ownership:
	// at the release timeout, or at once if that was lost. Use [context.WithoutCancel] for cleaning up that must
	// happen either way.
	Release func(ctx context.Context, a *Assignment)

	// Update tells a loaded reader a newer checkpoint. Those that arrive during a call are skipped but for the last.
	// After an error the reader is released.
	Update func(ctx context.Context, a *Assignment) error

	// Prepare warms up for owning a channel while its present owner may still act, so that the gap between the two is
	// short. It comes before each owner's Load, and has no token. A standby stays prepared.
	Prepare func(ctx context.Context, a *Assignment) error

	// CatchUp tells a standby a newer checkpoint or another present owner, and returns once it has caught up. The time
	// that this takes is the standby's lag, and one that lags far or fails is replaced. A grant ends ctx, and Load then
	// waits for CatchUp to return.
	CatchUp func(ctx context.Context, a *Assignment) error

	// Discard undoes a successful Prepare that no successful Load followed.
	Discard func(ctx context.Context, a *Assignment)
}
