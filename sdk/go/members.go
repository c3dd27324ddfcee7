package shardwright

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

// MemberRole is a member's part in Raft.
type MemberRole string

const (
	MemberLeader   MemberRole = "leader"
	MemberFollower MemberRole = "follower"
	// MemberLearner is catching up, and does not vote yet.
	MemberLearner     MemberRole = "learner"
	MemberUnreachable MemberRole = "unreachable"
)

// Member is one coordinator process.
type Member struct {
	ID, Address, Zone string
	Role              MemberRole
	// Applied is the index of the last log entry that it is known to have applied.
	Applied uint64
	// Digest is a hash of its state at DigestIndex. At one index, all members have the same.
	Digest      string
	DigestIndex uint64
	// SupportedVersion is the highest cluster version that it supports, or 0 if that is not known.
	SupportedVersion uint32
}

func memberFrom(m *pb.Member) Member {
	return Member{
		ID: m.Id, Address: m.Address, Zone: m.GetZone(), Role: word[MemberRole](m.Role), Applied: m.Applied,
		Digest: m.Digest.GetValue(), DigestIndex: m.Digest.GetIndex(), SupportedVersion: m.GetSupportedVersion(),
	}
}

// Status is the cluster at a glance.
type Status struct {
	ClusterID string
	// Epoch rises when the cluster is restored or recovered.
	Epoch uint64
	// Leader is empty during an election, and without a quorum.
	Leader  string
	Members []Member
	// Settled says that everything that is wanted is served, and no move is running or pending.
	Settled, BalancePaused      bool
	Nodes, NodesUp, Collections uint32
	Services                    []string
	// Version is the cluster version in force, and SupportedVersion the highest that every member supports.
	Version, SupportedVersion uint32
	// CanRollBack says that some member can go back to an older build.
	CanRollBack bool
	// Warnings are what an operator should look into.
	Warnings []string
}

// Status returns the cluster's status. Without a quorum it is what one member knows, with no leader.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call(ctx, c, rpc.AnyMember, pb.Cluster_GetStatus_FullMethodName, &pb.GetStatusRequest{}, func(s *pb.ClusterStatus) Status {
		return Status{
			ClusterID: s.ClusterId, Epoch: s.Epoch, Leader: s.GetLeader(), Members: each(s.Members, memberFrom),
			Settled: s.Settled, BalancePaused: s.BalancePaused,
			Nodes: s.Nodes, NodesUp: s.NodesUp, Collections: s.Collections, Services: s.Services,
			Version: cmp.Or(s.Version.GetInForce(), 1), SupportedVersion: cmp.Or(s.Version.GetSupported(), 1),
			CanRollBack: s.Version.GetCanRollBack(), Warnings: s.Warnings,
		}
	})
}

// Members probes the members, and lists them in order of id. It needs no quorum.
func (c *Client) Members(ctx context.Context) ([]Member, error) {
	return call(ctx, c, rpc.AnyMember, pb.Cluster_ListMembers_FullMethodName, &pb.ListMembersRequest{},
		func(list *pb.MemberList) []Member { return each(list.Members, memberFrom) })
}

// TransferLeader makes a member the leader, and returns once it is.
func (c *Client) TransferLeader(ctx context.Context, id string) error {
	if err := c.refuseDryRun(); err != nil {
		return err
	}
	return c.remote.Call(ctx, c.attempts(ctx, rpc.Write), pb.Cluster_TransferLeader_FullMethodName,
		&pb.TransferLeaderRequest{Id: id}, &pb.TransferLeaderResponse{})
}

// RemoveMember takes a member out of the cluster for good, unless that would lose the quorum.
func (c *Client) RemoveMember(ctx context.Context, id string) error {
	if err := c.refuseDryRun(); err != nil {
		return err
	}
	before, err := c.Members(ctx)
	if err != nil {
		return err
	}
	err = c.remote.Call(ctx, c.attempts(ctx, rpc.Write), pb.Cluster_RemoveMember_FullMethodName,
		&pb.RemoveMemberRequest{Id: id}, &pb.RemoveMemberResponse{})
	if errors.Is(err, ErrNotFound) && slices.ContainsFunc(before, func(m Member) bool { return m.ID == id }) {
		// An earlier attempt removed it, and the response was lost.
		return nil
	}
	return err
}

// UpgradeCluster raises the cluster version to the highest that every member supports. After that, no member can go
// back to an older release. The versions are equal if there was nothing to raise.
func (c *Client) UpgradeCluster(ctx context.Context) (from, to uint32, err error) {
	var response pb.Upgraded
	err = c.remote.Call(ctx, c.changeAttempts(ctx), pb.Cluster_Upgrade_FullMethodName, &pb.UpgradeRequest{DryRun: c.dryRun}, &response)
	return response.From, response.To, err
}

// Backup writes a backup of all that was committed before the call, for `shardwright restore`, and returns its size.
// [Config.Timeout] bounds each pause, and not the whole transfer. After an error, discard what was written.
func (c *Client) Backup(ctx context.Context, to io.Writer) (size int64, err error) {
	attempts := c.attempts(ctx, rpc.Read)
	for {
		stream, err := c.remote.Open(ctx, attempts, pb.Cluster_Backup_FullMethodName, &pb.BackupRequest{})
		if err != nil {
			return 0, err
		}
		var chunk pb.BackupChunk
		for err = stream.Recv(&chunk, c.timeout); err == nil; err = stream.Recv(&chunk, c.timeout) {
			written, err := to.Write(chunk.Data)
			if size += int64(written); err != nil {
				stream.Close()
				return size, fmt.Errorf("cannot write the backup: %w", err)
			}
		}
		stream.Close()
		if err == io.EOF {
			return size, nil
		} else if size > 0 {
			return size, fault.Unavailable.New("the backup broke off (%v): take it again", err).Because(ctx.Err())
		}
		if err := attempts.Failed(ctx, err); err != nil {
			return 0, err
		}
	}
}
