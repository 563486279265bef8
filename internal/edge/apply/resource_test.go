package apply

import (
	"testing"
	"time"
)

func TestAFightSlowsDownAndATruceEndsIt(t *testing.T) {
	var f fight
	now, repairs := time.Unix(0, 0), 0
	for end := now.Add(24 * time.Hour); now.Before(end); repairs++ {
		pause := f.pause(now)
		if (pause == 0) != (repairs < freeRepairs) || pause > maxPause {
			t.Fatalf("repair %d waits %v", repairs, pause)
		}
		now = now.Add(pause)
		if again := f.pause(now); again != 0 {
			t.Fatalf("repair %d waits %v more after its pause", repairs, again)
		}
		f.repaired(now)
		now = now.Add(time.Millisecond)
	}
	if repairs > 300 {
		t.Errorf("a day's fight took %d repairs", repairs)
	}
	if pause := f.pause(now.Add(2 * truce)); pause != 0 {
		t.Errorf("the first drift after a truce waits %v", pause)
	}
}
