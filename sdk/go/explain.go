package shardwright

import (
	"context"

	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

// ExplainCollection says why a collection is placed as it is, or what it waits for. The sentences are for people, and
// their wording may change.
func (c *Client) ExplainCollection(ctx context.Context, collection string) ([]string, error) {
	return c.explain(ctx, &pb.ExplainRequest{Collection: &collection})
}

// ExplainChannel is like [Client.ExplainCollection], for one channel.
func (c *Client) ExplainChannel(ctx context.Context, collection string, channel uint32) ([]string, error) {
	return c.explain(ctx, &pb.ExplainRequest{Collection: &collection, Channel: &channel})
}

// ExplainSegment is like [Client.ExplainCollection], for one segment.
func (c *Client) ExplainSegment(ctx context.Context, collection, segment string) ([]string, error) {
	return c.explain(ctx, &pb.ExplainRequest{Collection: &collection, Segment: &segment})
}

// ExplainNode is like [Client.ExplainCollection], for a node.
func (c *Client) ExplainNode(ctx context.Context, node string) ([]string, error) {
	return c.explain(ctx, &pb.ExplainRequest{Node: &node})
}

func (c *Client) explain(ctx context.Context, request *pb.ExplainRequest) ([]string, error) {
	return call(ctx, c, rpc.Read, pb.Placement_Explain_FullMethodName, request,
		func(e *pb.Explanation) []string { return each(e.Findings, (*pb.Finding).GetMessage) })
}

// Loss is what losing some nodes would do.
type Loss struct {
	Nodes []string
	// ChannelsWithoutReads counts those that would have no complete route until one is rebuilt.
	ChannelsWithoutReads uint64
	// OwnersToMove would fail over, and CopiesToLoad readers and segments would be loaded on other nodes.
	OwnersToMove, CopiesToLoad uint64
	// Fits says whether the other nodes can take everything within their limits.
	Fits     bool
	Findings []string
}

// ExplainLoss says what the loss of the nodes with one label would do, such as those of a zone. An empty value stands
// for the nodes without the label.
func (c *Client) ExplainLoss(ctx context.Context, label, value string) (Loss, error) {
	return call(ctx, c, rpc.Read, pb.Placement_ExplainLoss_FullMethodName, &pb.ExplainLossRequest{Label: label, Value: value},
		func(l *pb.Loss) Loss {
			return Loss{l.Nodes, l.ChannelsWithoutReads, l.OwnersToMove, l.CopiesToLoad, l.Fits, each(l.Findings, (*pb.Finding).GetMessage)}
		})
}
