// Package testutil has what the library's own tests share.
package testutil

import (
	"errors"
	"reflect"
	"testing"
	"time"
)

// Patience is how long a test waits for anything, on a busy machine.
const Patience = time.Minute

// Must returns a result, and panics at an error.
func Must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

// Second returns only the error of a call.
func Second[T any](_ T, err error) error { return err }

// Is fails the test unless err matches target, which may be nil.
func Is(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("the error is %v, and should be %v", err, target)
	}
}

// Equal fails the test unless the two are deeply equal.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("\n got %+v\nwant %+v", got, want)
	}
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > Patience {
			t.Fatalf("waited %v until %s", Patience, what)
		}
	}
}

// Next waits for an item from a channel, or for it to be closed.
func Next[T any](t testing.TB, from <-chan T) (item T) {
	t.Helper()
	select {
	case item = <-from:
	case <-time.After(Patience):
		t.Fatalf("nothing came within %v", Patience)
	}
	return item
}
