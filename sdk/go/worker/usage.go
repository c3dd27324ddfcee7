package worker

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
)

const (
	// Only the median of the last three reports counts, so no more are kept.
	reportsKept = 3
	// What one message may hold.
	assignmentsPerMessage = 4096 / reportsKept
	histogramsPerMessage  = 64
)

// usageBuffer has what user code has reported, until the driver sends it. That is a few numbers for each assignment,
// however often it reports.
type usageBuffer struct {
	// It has an item when there may be something to take.
	filled chan struct{}

	mu sync.Mutex
	// The reporters that have something to send. They take turns when one message cannot hold them all.
	withUses, withHistogram []*reporter
	refused                 uint32
}

// reporter reports for one assignment.
type reporter struct {
	id     uint64
	buffer *usageBuffer
	ended  atomic.Bool

	// The buffer's lock guards these.
	recent    map[string][]float64
	histogram *pb.KeyHistogram
}

func newUsageBuffer() *usageBuffer { return &usageBuffer{filled: make(chan struct{}, 1)} }

func (b *usageBuffer) notify() {
	select {
	case b.filled <- struct{}{}:
	default:
	}
}

func (r *reporter) report(uses map[string]float64) error {
	switch {
	case r.ended.Load():
		return r.refuse(fault.NotFound.New("the node no longer holds this assignment: stop reporting for it"))
	case len(uses) == 0:
		return r.refuse(fault.Invalid.New("the report is empty: name at least one resource"))
	}
	if err := checkAmounts(uses, 0); err != nil {
		return r.refuse(err)
	}
	if err := r.add(uses); err != nil {
		return r.refuse(err)
	}
	return nil
}

func (r *reporter) add(uses map[string]float64) error {
	b := r.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	resources := len(r.recent)
	for name := range uses {
		if r.recent[name] == nil {
			resources++
		}
	}
	if err := checkCount("resources", resources, maxResources); err != nil {
		return err
	}
	if r.recent == nil {
		r.recent, b.withUses = map[string][]float64{}, append(b.withUses, r)
	}
	for name, amount := range uses {
		recent := r.recent[name]
		r.recent[name] = append(recent[max(0, len(recent)-reportsKept+1):], amount)
	}
	b.notify()
	return nil
}

func (r *reporter) setHistogram(histogram *pb.KeyHistogram) {
	b := r.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.histogram == nil {
		b.withHistogram = append(b.withHistogram, r)
	}
	histogram.Id, r.histogram = r.id, histogram
	b.notify()
}

// refuse counts a report that is refused for this reason.
func (r *reporter) refuse(reason error) error {
	b := r.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refused = min(b.refused, math.MaxUint32-1) + 1
	b.notify()
	return reason
}

// take returns as much as fits in one message, or nil. User code may report an assignment just as it ends, which is no
// fault, so what the node no longer holds is left out and not counted as refused.
func (b *usageBuffer) take(holds func(id uint64) bool) *pb.Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	usage := &pb.Usage{Refused: b.refused}
	b.refused = 0
	for _, r := range shift(&b.withUses, assignmentsPerMessage) {
		for nth := 0; nth < reportsKept && holds(r.id); nth++ {
			uses := map[string]float64{}
			for name, amounts := range r.recent {
				if nth < len(amounts) {
					uses[name] = amounts[nth]
				}
			}
			if len(uses) > 0 {
				usage.Reports = append(usage.Reports, &pb.UsageReport{Id: r.id, Uses: uses})
			}
		}
		r.recent = nil
	}
	for _, r := range shift(&b.withHistogram, histogramsPerMessage) {
		if holds(r.id) {
			usage.Histograms = append(usage.Histograms, r.histogram)
		}
		r.histogram = nil
	}
	if len(b.withUses)+len(b.withHistogram) > 0 {
		b.notify()
	}
	if len(usage.Reports)+len(usage.Histograms) == 0 && usage.Refused == 0 {
		return nil
	}
	return usage
}

// shift removes up to count reporters from the front of a queue.
func shift(queue *[]*reporter, count int) []*reporter {
	count = min(count, len(*queue))
	front := slices.Clone((*queue)[:count])
	*queue = slices.Delete(*queue, 0, count)
	return front
}
