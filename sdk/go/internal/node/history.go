package node

import "shardwright.example/shardwright/internal/pb"

type verdict int

const (
	accepted verdict = iota
	// Accepted, but the cluster was restored, and may know nothing of this node's grants.
	newEpoch
	// From another cluster or an earlier epoch, or a repeat.
	rejected
	// The members have gone back to old data, in which this node's channels may be another's.
	leaderBehind
)

type watermark struct{ term, nonce, token uint64 }

func (w watermark) isAheadOf(leader watermark) bool {
	otherLeader := w.nonce != leader.nonce && w.nonce != 0 && leader.nonce != 0
	return w.term > leader.term || w.token > leader.token || w.term == leader.term && otherLeader
}

// history is what the node has seen of its cluster, which decides whose messages it accepts.
type history struct {
	clusterID string
	epoch     uint64
	watermark watermark
	// Of the last commands, if there were any.
	term, sequence   uint64
	anyCommands      bool
	commandsOnStream bool
	leaderIsBehind   bool
}

func (h *history) onWelcome(welcome *pb.Welcome) verdict {
	if h.clusterID != "" && h.clusterID != welcome.ClusterId || welcome.Epoch < h.epoch {
		return rejected
	}
	result := accepted
	if welcome.Epoch > h.epoch {
		*h, result = history{}, newEpoch
	}
	if stated := welcome.Watermark; stated != nil {
		leaders := watermark{stated.Term, stated.Nonce, stated.Token}
		if h.leaderIsBehind = h.watermark.isAheadOf(leaders); h.leaderIsBehind {
			return leaderBehind
		}
		h.watermark = leaders
	}
	h.clusterID, h.epoch, h.commandsOnStream = welcome.ClusterId, welcome.Epoch, false
	return result
}

func (h *history) onCommands(commands *pb.Commands) verdict {
	isNew := !h.anyCommands || commands.Term > h.term || commands.Term == h.term && commands.Sequence > h.sequence
	if !isNew && h.commandsOnStream {
		return rejected
	}
	// A leader of release 1 sends no watermark, so stale first commands are the only sign.
	if h.leaderIsBehind = !isNew; h.leaderIsBehind {
		return leaderBehind
	}
	h.term, h.sequence, h.anyCommands, h.commandsOnStream = commands.Term, commands.Sequence, true, true
	if commands.Term > h.watermark.term {
		h.watermark.term, h.watermark.nonce = commands.Term, 0
	}
	for _, load := range commands.Loads {
		h.watermark.token = max(h.watermark.token, load.GetToken())
	}
	return accepted
}
