package logging_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/logging"
)

func TestAFloodOfOneMessageIsBoundedAndHidesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := logging.New(&out, slog.LevelInfo)
		for i := range 1000 {
			log.With("n", i).Warn("flood")
		}
		log.Warn("other")
		time.Sleep(time.Minute)
		log.Warn("flood")
		text := out.String()
		if strings.Count(text, "msg=flood") != 11 || !strings.Contains(text, "msg=other") || !strings.Contains(text, "suppressed=990") {
			t.Errorf("the log is:\n%s", text)
		}
	})
}

func TestAnEdgesTextStaysOneShortLine(t *testing.T) {
	var out strings.Builder
	text := "\x1b[2J\nlevel=ERROR msg=forged " + strings.Repeat("x", 100_000)
	logging.New(&out, slog.LevelInfo).Warn("refused", "name", text, "error", errors.New(text))
	if line := out.String(); strings.Count(line, "\n") != 1 || strings.Contains(line, "\x1b") || len(line) > 2000 {
		t.Errorf("the log has %d bytes: %.200q", len(line), line)
	}
}
