package worker

import (
	"encoding/json"
	"fmt"
	"os"

	"shardwright.example/shardwright"
)

// PrintEvent is a [Config.OnEvent] that prints each event on standard output, as the line of JSON that
// `shardwright conform` and `shardwright chaos` read.
func PrintEvent(event Event) {
	a := event.Assignment
	line := map[string]any{
		"at_ms": event.At.UnixMilli(), "event": event.Kind, "kind": a.Kind, "collection": a.Collection, "channel": a.Channel,
		"segment": nil, "replica": nil, "token": nil,
	}
	if a.Kind == shardwright.KindSegment {
		line["segment"] = a.Segment
	}
	if a.Kind != shardwright.KindOwner {
		line["replica"] = a.Replica
	}
	if a.Token != 0 {
		line["token"] = a.Token
	}
	// Only a split or a merge makes a channel that is not its own root.
	if r := a.Range; r != nil && r.Root != a.Channel {
		line["range"] = map[string]any{
			"root": r.Root, "roots": r.Roots, "first": fmt.Sprintf("%016x", r.First), "last": fmt.Sprintf("%016x", r.Last),
		}
	}
	// As with fmt.Println, there is nobody to tell of a failed write.
	_ = json.NewEncoder(os.Stdout).Encode(line)
}
