package broker

import (
	"testing"
	"time"
)

func TestRefusalsSlowDownToMinutesAndOtherCredentialsAreTriedAtOnce(t *testing.T) {
	var r refusal
	config, start, attempts := Config{Cert: Secret{Data: []byte("expired")}}, time.Now(), 0
	now := start
	for ; now.Sub(start) < 24*time.Hour; now = now.Add(maxBackoff) {
		if r.begin(config, now) == nil {
			attempts++
			r.note(now)
		}
	}
	if attempts < 200 || attempts > 300 {
		t.Errorf("a day of refusals took %d attempts", attempts)
	}
	r.note(now)
	if r.begin(config, now) == nil {
		t.Error("the same credentials are tried again at once")
	}
	config.Cert.Data = []byte("renewed")
	if err := r.begin(config, now); err != nil {
		t.Errorf("new credentials wait: %v", err)
	}
}
