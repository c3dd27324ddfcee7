package rpc

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"shardwright.example/shardwright/internal/fault"
)

var (
	knownKinds = []fault.Kind{
		fault.Invalid, fault.NotFound, fault.AlreadyExists, fault.Conflict, fault.StaleToken, fault.Limit,
		fault.Unavailable, fault.Unknown, fault.WrongCluster, fault.Unauthenticated, fault.Denied, fault.Internal,
		fault.Compacted,
	}
	knownCodes = []fault.Code{fault.RequestTooOld, fault.ResponseGone, fault.Overloaded, fault.OverBudget}
)

// Classify turns the error of a gRPC call into the library's. Only a member sets the trailer's keys, so an error
// without them is from the transport or a proxy, and leaves the outcome unknown if the request was sent.
func Classify(err error, trailer metadata.MD, sent bool) *fault.Error {
	stated := func(key string) string { return strings.Join(trailer.Get(key), "") }
	s := status.Convert(err)
	result := &fault.Error{Kind: fault.Kind(stated("shardwright-error")), Message: s.Message()}
	// A member keeps the calls that it does not know for its peers.
	keptForPeers := s.Code() == codes.PermissionDenied && strings.HasSuffix(s.Message(), "needs the role peer")
	switch {
	case keptForPeers || s.Code() == codes.Unimplemented:
		return fault.Invalid.New("the server does not know this call: check that it is a member, and not older than this client")
	case slices.Contains(knownKinds, result.Kind):
		code := fault.Code(stated("shardwright-error-code"))
		// Release 1 has no codes.
		if code == "" && result.Kind == fault.Unknown && strings.HasPrefix(s.Message(), "the request is too old") {
			code = fault.RequestTooOld
		}
		if slices.Contains(knownCodes, code) {
			result.Code = code
		}
	case s.Code() == codes.Unauthenticated:
		result.Kind = fault.Unauthenticated
	case s.Code() == codes.PermissionDenied:
		result.Kind = fault.Denied
	case s.Code() == codes.OutOfRange:
		// What a member's gRPC layer says of a message that is too large.
		result.Kind = fault.Limit
	case s.Code() == codes.InvalidArgument:
		result.Kind = fault.Invalid
	case !sent || stated("shardwright-refused") != "":
		result.Kind = fault.Unavailable
	default:
		result.Kind = fault.Unknown
	}
	return result
}
