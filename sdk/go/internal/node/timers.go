package node

import (
	"container/heap"
	"time"
)

type timer struct {
	at time.Duration
	in *Instance
}

// timers is a heap. An entry is never removed early, so whoever pops it checks that it still applies.
type timers []timer

func (t timers) Len() int           { return len(t) }
func (t timers) Less(a, b int) bool { return t[a].at < t[b].at }
func (t timers) Swap(a, b int)      { t[a], t[b] = t[b], t[a] }
func (t *timers) Push(x any)        { *t = append(*t, x.(timer)) }

func (t *timers) Pop() any {
	last := len(*t) - 1
	popped := (*t)[last]
	(*t)[last] = timer{}
	*t = (*t)[:last]
	return popped
}

func (t *timers) add(at time.Duration, in *Instance) { heap.Push(t, timer{at, in}) }

func (t timers) next() time.Duration {
	if len(t) == 0 {
		return never
	}
	return t[0].at
}

func (t *timers) pop() timer { return heap.Pop(t).(timer) }
