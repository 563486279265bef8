package apply

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
)

// A resource is what the applier remembers of one object, whichever works hold it.
type resource struct {
	mu sync.Mutex

	// These are set while mu is held.
	ref      live.Ref
	current  *live.Object // nil if it does not exist
	metadata *metav1.ObjectMeta

	applied map[string]applied // by field manager
	fight   fight
}

// applied is what our last server-side apply sent, and the fields that it owned afterwards.
// Whoever changes or removes one of those takes it out of that set, which is how drift shows.
type applied struct{ sent, fields [sha256.Size]byte }

func (r *resource) set(object *live.Object) { r.current, r.metadata = object, nil }

func (r *resource) meta() *metav1.ObjectMeta {
	if r.metadata == nil && r.current == nil {
		r.metadata = &metav1.ObjectMeta{}
	} else if r.metadata == nil {
		r.metadata = r.current.Meta()
	}
	return r.metadata
}

func (r *resource) terminating() bool { return r.meta().DeletionTimestamp != nil }

// fields is a digest of the object's UID and of the fields that manager has applied.
func (r *resource) fields(manager string) [sha256.Size]byte {
	owned := []byte(r.meta().UID)
	for _, entry := range r.meta().ManagedFields {
		if entry.Manager == manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil {
			owned = append(owned, entry.FieldsV1.GetRawBytes()...)
		}
	}
	return sha256.Sum256(owned)
}

// rival says who has most likely undone what manager applied.
func (r *resource) rival(manager string) string {
	if r.current == nil {
		return "something on the cluster keeps deleting it"
	}
	others := slices.DeleteFunc(slices.Clone(r.meta().ManagedFields), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == manager || entry.Subresource == "status" || entry.Time == nil
	})
	if len(others) == 0 {
		return "something on the cluster keeps removing fields that the manifest sets"
	}
	last := slices.MaxFunc(others, func(a, b metav1.ManagedFieldsEntry) int { return a.Time.Compare(b.Time.Time) })
	return fmt.Sprintf("%q keeps changing fields that the manifest sets", last.Manager)
}

const (
	// freeRepairs are made at once. After that each waits twice as long as the last.
	freeRepairs = 4
	firstPause  = 2 * time.Second
	maxPause    = 5 * time.Minute
	// truce is how long a repair must last for the next to count as the first.
	truce = time.Minute
)

// A fight is a run of repairs that did not last. Repairing at once would be a tight loop with another controller.
type fight struct {
	repairs    int
	repairedAt time.Time
	resumeAt   time.Time // zero unless the resource has drifted and waits
}

// pause returns how long a drifted resource must wait for its repair.
func (f *fight) pause(now time.Time) time.Duration {
	if f.resumeAt.IsZero() {
		if now.Sub(f.repairedAt) > truce {
			f.repairs = 0
		}
		if f.resumeAt = now; f.repairs >= freeRepairs {
			f.resumeAt = now.Add(min(firstPause<<min(f.repairs-freeRepairs, 10), maxPause))
		}
	}
	return max(f.resumeAt.Sub(now), 0)
}

func (f *fight) repaired(now time.Time) { *f = fight{repairs: f.repairs + 1, repairedAt: now} }

// Contested is the error for a resource whose repair waits, because earlier ones did not last.
type Contested struct {
	Pause time.Duration
	rival string
}

func (c Contested) Error() string {
	return c.rival + ", so repairs are slowing down. Take those fields out of the manifest, or name them in ignoreFields"
}
