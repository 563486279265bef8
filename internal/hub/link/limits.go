package link

import (
	"maps"
	"time"

	"golang.org/x/time/rate"
)

// What one cluster may send on one link. The stock agent sends at most 50 events a second.
const (
	bytesPerSecond = 4 << 20
	burstBytes     = 32 << 20
	// A smaller event counts as this large, which makes the limit 2,048 events a second.
	minEventBytes = 2 << 10
)

// strangers is the payer for every name that is not a known cluster.
const strangers = ""

// limits is used only by the receiving goroutine.
type limits struct {
	byCluster map[string]*rate.Limiter
	swept     time.Time
}

func (l *limits) allow(cluster string, bytes int) bool {
	now := time.Now()
	if l.byCluster == nil {
		l.byCluster = map[string]*rate.Limiter{}
	}
	if now.Sub(l.swept) > 10*time.Minute { // a full bucket is the same as none
		maps.DeleteFunc(l.byCluster, func(_ string, bucket *rate.Limiter) bool { return bucket.TokensAt(now) >= burstBytes })
		l.swept = now
	}
	bucket := l.byCluster[cluster]
	if bucket == nil {
		bucket = rate.NewLimiter(bytesPerSecond, burstBytes)
		l.byCluster[cluster] = bucket
	}
	return bucket.AllowN(now, max(bytes, minEventBytes))
}
