package worker_test

import (
	"math"
	"time"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/worker"
)

func ExamplePrintEvent() {
	at := time.UnixMilli(1000)
	worker.PrintEvent(worker.Event{Kind: worker.Acquired, At: at, Assignment: &worker.Assignment{
		Kind: shardwright.KindReader, Collection: "books", Channel: 3, Replica: 1,
		Range: &shardwright.HashRange{Root: 3, Roots: 4, Last: math.MaxUint64},
	}})
	worker.PrintEvent(worker.Event{Kind: worker.Lost, At: at, Assignment: &worker.Assignment{
		Kind: shardwright.KindOwner, Collection: "books", Channel: 4, Token: 17,
		Range: &shardwright.HashRange{Roots: 4, Last: math.MaxInt64},
	}})
	// Output:
	// {"at_ms":1000,"channel":3,"collection":"books","event":"acquired","kind":"reader","replica":1,"segment":null,"token":null}
	// {"at_ms":1000,"channel":4,"collection":"books","event":"lost","kind":"owner","range":{"first":"0000000000000000","last":"7fffffffffffffff","root":0,"roots":4},"replica":null,"segment":null,"token":17}
}
