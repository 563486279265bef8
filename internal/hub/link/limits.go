package link

import (
	"maps"
	"time"

	"golang.org/x/time/rate"
)

// A Quota is what one sender may send on a link.
type Quota struct{ BytesPerSecond, Burst int }

// clusterQuota is 2,048 events a second. The stock agent sends at most 50.
var clusterQuota = Quota{BytesPerSecond: 4 << 20, Burst: 32 << 20}

// A smaller event counts as this large.
const minEventBytes = 2 << 10

// strangers is the payer for every name that is not a known cluster.
const strangers = ""

// limits is used only by the receiving goroutine.
type limits struct {
	Quota
	byCluster map[string]*rate.Limiter
	swept     time.Time
}

func (l *limits) allow(cluster string, bytes int) bool {
	now := time.Now()
	if l.byCluster == nil {
		l.byCluster = map[string]*rate.Limiter{}
	}
	if now.Sub(l.swept) > time.Minute { // a full bucket is the same as none
		maps.DeleteFunc(l.byCluster, func(_ string, bucket *rate.Limiter) bool { return bucket.TokensAt(now) >= float64(l.Burst) })
		l.swept = now
	}
	bucket := l.byCluster[cluster]
	if bucket == nil {
		bucket = rate.NewLimiter(rate.Limit(l.BytesPerSecond), l.Burst)
		l.byCluster[cluster] = bucket
	}
	return bucket.AllowN(now, max(bytes, minEventBytes))
}
