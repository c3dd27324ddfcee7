// Package fault has the errors that all parts of the library return.
package fault

import (
	"errors"
	"fmt"
)

// A Kind says what a caller can do about an error. Its value is its name in the metadata shardwright-error.
type Kind string

const (
	Invalid         Kind = "invalid"
	NotFound        Kind = "not-found"
	AlreadyExists   Kind = "already-exists"
	Conflict        Kind = "conflict"
	StaleToken      Kind = "stale-token"
	Limit           Kind = "limit"
	Unavailable     Kind = "unavailable"
	Unknown         Kind = "unknown"
	WrongCluster    Kind = "wrong-cluster"
	Unauthenticated Kind = "unauthenticated"
	Denied          Kind = "denied"
	Internal        Kind = "internal"
	Compacted       Kind = "compacted"
)

func (k Kind) Error() string { return string(k) }

// New returns an error of this kind.
func (k Kind) New(format string, args ...any) *Error {
	return &Error{Kind: k, Message: fmt.Sprintf(format, args...)}
}

// A Code refines a kind. Its value is its name in the metadata shardwright-error-code.
type Code string

const (
	RequestTooOld Code = "request-too-old"
	ResponseGone  Code = "answer-gone"
	Overloaded    Code = "overloaded"
	OverBudget    Code = "over-budget"
)

// Error matches its kind and its cause under errors.Is.
type Error struct {
	Kind    Kind
	Code    Code
	Message string
	// Cause is the error of the context that ended the call, if one did.
	Cause error
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Is(target error) bool { return target == error(e.Kind) }

func (e *Error) Unwrap() error { return e.Cause }

// Because sets the cause.
func (e *Error) Because(cause error) *Error {
	e.Cause = cause
	return e
}

// Of returns err as an Error. One from outside the library is Internal.
func Of(err error) *Error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	return Internal.New("%v", err)
}

// IsTemporary reports whether another attempt may succeed.
func IsTemporary(err error) bool {
	return errors.Is(err, Unavailable) || errors.Is(err, Unknown)
}
