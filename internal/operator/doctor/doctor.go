// Package doctor tries what the bridge depends on, and says how to fix what does not work.
package doctor

import (
	"fmt"
	"io"
)

// A Report prints each finding as it is made.
type Report struct {
	Out      io.Writer
	Failures int
}

func (r *Report) ok(format string, args ...any) {
	fmt.Fprintf(r.Out, "ok    %s\n", fmt.Sprintf(format, args...))
}

// warn is for what lets the bridge run, with a limit or a risk.
func (r *Report) warn(fix, format string, args ...any) {
	fmt.Fprintf(r.Out, "warn  %s\n      fix: %s\n", fmt.Sprintf(format, args...), fix)
}

func (r *Report) fail(fix, format string, args ...any) {
	r.Failures++
	fmt.Fprintf(r.Out, "FAIL  %s\n      fix: %s\n", fmt.Sprintf(format, args...), fix)
}
