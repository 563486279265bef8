package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Terminal styles.
const (
	bold   = "1"
	dim    = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
)

var stateStyles = map[string]string{online: green, available: green, pending: yellow, waiting: yellow, applied: yellow, deleting: yellow}

// readingTime is how long a terminal shows each step's result.
const readingTime = 1500 * time.Millisecond

// A screen is lines that stay, above a live part that a terminal redraws in place.
type screen struct {
	out      io.Writer
	terminal *os.File // nil for a pipe or a file
	color    bool
	live     string
	drawn    int // lines of the live part on the terminal
}

func newScreen(out io.Writer) *screen {
	s := &screen{out: out}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		s.terminal, s.color = file, os.Getenv("NO_COLOR") == ""
	}
	return s
}

func (s *screen) paint(style, text string) string {
	if !s.color || style == "" {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (s *screen) erasure() string {
	if s.drawn == 0 {
		return ""
	}
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", s.drawn)
}

// print replaces the live part with text that stays.
func (s *screen) print(text string) {
	fmt.Fprintln(s.out, s.erasure()+text)
	s.live, s.drawn = "", 0
}

// show sets the live part. A pipe gets each new version in turn.
func (s *screen) show(text string) {
	if text == s.live {
		return
	}
	s.live = text
	if s.terminal == nil {
		fmt.Fprintln(s.out, text)
		return
	}
	// What wraps or scrolls away cannot be erased, so wrapping is off and the rest is cut.
	lines := strings.Split(text, "\n")
	if _, height, err := term.GetSize(int(s.terminal.Fd())); err == nil && height > 2 && len(lines) >= height {
		lines = append(lines[:height-2], "  …")
	}
	fmt.Fprint(s.out, s.erasure(), "\x1b[?7l", strings.Join(lines, "\n"), "\x1b[?7h\n")
	s.drawn = len(lines)
}

// animate shows a passing state, which is worth seeing only on a terminal.
func (s *screen) animate(text string) {
	if s.terminal != nil {
		s.show(text)
	}
}

func (s *screen) finishStep(ctx context.Context, title, table string) {
	s.print(title)
	if s.terminal == nil {
		s.print("\n" + table + "\n")
		return
	}
	s.show("\n" + table)
	pause(ctx, readingTime)
}

func (s *screen) table(f fleet) string {
	type cell struct {
		text  string
		style string
	}
	state := func(text string) cell { return cell{text, cmp.Or(stateStyles[text], red)} }
	rows := [][]cell{{{"CLUSTER", dim}, {"ENV", dim}, {"STATE", dim}, {"WORK", dim}, {"REV", dim}, {"HUB SAYS", dim}, {"ON THE EDGE", dim}}}
	for _, c := range f {
		lead := []cell{{c.name, bold}, {text: c.env}, state(c.state)}
		if len(c.works) == 0 {
			rows = append(rows, lead)
		}
		for _, w := range c.works {
			if w.template {
				w.name += " (template)"
			}
			rows = append(rows, append(lead, cell{text: w.name}, cell{text: strconv.FormatInt(w.revision, 10)}, state(w.state), cell{text: w.onEdge}))
			lead = make([]cell, len(lead))
		}
	}

	widths := []int{7, 4, 7, 17, 3, 9, 0} // the tour's widest, so that its columns stay put
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(c.text))
		}
	}
	lines := make([]string, len(rows))
	for r, row := range rows {
		for i, c := range row {
			lines[r] += "  " + s.paint(c.style, printable(c.text)) + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.text))
		}
		lines[r] = strings.TrimRight(lines[r], " ")
	}
	return strings.Join(lines, "\n")
}

// printable keeps text from an edge from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
