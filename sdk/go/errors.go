package shardwright

import "shardwright.example/shardwright/internal/fault"

// The kinds of error that calls return. Test for them with [errors.Is]. The error of a call that ran out of time or was
// cancelled also matches [context.DeadlineExceeded] or [context.Canceled].
var (
	// ErrUnavailable says that the call was not applied, now or later.
	ErrUnavailable error = fault.Unavailable
	// ErrUnknown says that a change may have been applied. Read the state before repeating it. After any other error
	// it was not.
	ErrUnknown error = fault.Unknown
	// ErrInvalid says that the request is malformed, whatever the state.
	ErrInvalid error = fault.Invalid
	// ErrNotFound says that a name is missing.
	ErrNotFound error = fault.NotFound
	// ErrAlreadyExists says that a name is taken.
	ErrAlreadyExists error = fault.AlreadyExists
	// ErrConflict says that the present state rules the request out.
	ErrConflict error = fault.Conflict
	// ErrStaleToken says that the caller no longer owns the channel.
	ErrStaleToken error = fault.StaleToken
	// ErrLimit says that the request is past a stated limit or quota.
	ErrLimit error = fault.Limit
	// ErrWrongCluster says that the member is of another cluster, or of an earlier epoch.
	ErrWrongCluster error = fault.WrongCluster
	// ErrUnauthenticated says that the caller has no good credential.
	ErrUnauthenticated error = fault.Unauthenticated
	// ErrDenied says that the credential's role or limits do not allow the call.
	ErrDenied error = fault.Denied
	// ErrInternal is a fault of the member or its machine.
	ErrInternal error = fault.Internal
)
