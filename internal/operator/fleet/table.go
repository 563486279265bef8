package fleet

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"
)

const countsHeader = "READY\tAPPLIED\tUNHEALTHY\tBEHIND\tFAILED\tDELETING\tSTUCK"

func (c Counts) cells() string {
	ready := "-"
	if reporting := c.Ready + c.Progressing + c.Unhealthy; reporting > 0 {
		ready = fmt.Sprintf("%d/%d", c.Ready, reporting)
	}
	return fmt.Sprintf("%s\t%d\t%d\t%d\t%d\t%d\t%d", ready, c.Applied, c.Unhealthy, c.Behind, c.Failed, c.Deleting, c.Stuck)
}

// Table lays the report out as kubectl would.
func (r Report) Table(now time.Time) []byte {
	if len(r.Clusters)+len(r.Templates) == 0 {
		return []byte("No clusters found. Add one with ocm-bridge enroll.\n")
	}
	var out bytes.Buffer
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "CLUSTER\tSOURCE\tACCEPTED\tCONNECTED\tLAST SEEN\t"+countsHeader+"\tSTRAYS\tAGENT\tEXPIRES\tCA\tPROBLEM")
	for _, c := range r.Clusters {
		accepted, seen := "False", "-"
		if c.Accepted {
			accepted = "True"
		}
		if !c.LastSeen.IsZero() {
			seen = duration.HumanDuration(max(now.Sub(c.LastSeen), 0)) + " ago"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s\n", c.Name, cmp.Or(c.Source, "-"), accepted, c.Connected, seen, c.cells(), c.Strays,
			c.agentCell(), expiryCell(c.Expires, now), cmp.Or(c.CA, "-"), cmp.Or(c.Problem, "-"))
	}
	fmt.Fprint(table, r.caSummary())
	if len(r.Works) > 0 {
		fmt.Fprintln(table, "\nWORK\tTEMPLATE\tSTATE\tREADY\tWHY")
		for _, w := range r.Works {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", w.Name, cmp.Or(w.Template, "-"), w.State, cmp.Or(w.Ready, "-"), cmp.Or(w.Reason, "-"))
		}
	} else if len(r.Templates) > 0 {
		fmt.Fprintln(table, "\nTEMPLATE\tREVISION\t"+countsHeader+"\tEXPIRED\tPROBLEM")
		for _, t := range r.Templates {
			revision := "missing"
			if t.Revision > 0 {
				revision = strconv.FormatInt(t.Revision, 10)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n", t.Name, revision, t.cells(), t.Expired, cmp.Or(t.Problem, "-"))
		}
	}
	if len(r.Strays) > 0 {
		fmt.Fprintln(table, "\nSTRAY\tUID")
		for _, stray := range r.Strays {
			fmt.Fprintf(table, "%s\t%s\n", cmp.Or(stray.Name, "-"), stray.UID)
		}
		fmt.Fprintf(table, "The edge has these works and the hub does not. Create them on the hub again, or delete them with ocm-bridge prune %s.\n", r.Clusters[0].Name)
	}
	_ = table.Flush() // a buffer takes everything
	return out.Bytes()
}

// printable makes text from an edge one short line that cannot steer a terminal.
func printable(text string) string {
	const maxRunes = 500
	line := []rune(strings.Join(strings.Fields(text), " "))
	if len(line) > maxRunes {
		line = append(line[:maxRunes], '…')
	}
	for i, r := range line {
		if !unicode.IsPrint(r) {
			line[i] = unicode.ReplacementChar
		}
	}
	return string(line)
}
