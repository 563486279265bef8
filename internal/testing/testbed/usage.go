package testbed

import (
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a process has consumed so far. Sizes are in bytes.
type Usage struct {
	CPU                   time.Duration // user and system
	RSS, AnonRSS, PeakRSS uint64
}

// Usage reads /proc, so it fails on other systems than Linux.
func (p *Process) Usage() (Usage, error) {
	proc, err := procfs.NewProc(p.cmd.Process.Pid)
	if err != nil {
		return Usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return Usage{}, err
	}
	status, err := proc.NewStatus()
	return Usage{
		CPU: time.Duration(stat.CPUTime() * float64(time.Second)),
		RSS: status.VmRSS, AnonRSS: status.RssAnon, PeakRSS: status.VmHWM,
	}, err
}
