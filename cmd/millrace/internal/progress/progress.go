// Package progress shows the progress of long work on standard error: as a bar on a terminal, and as lines
// anywhere else.
package progress

import (
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"millrace/cmd/millrace/internal/output"
)

const (
	// PollInterval is how often a command looks again while it waits, and how often a bar is redrawn.
	PollInterval = 100 * time.Millisecond
	// LineInterval is the time between lines of progress, so that long work does not flood a file.
	LineInterval = 2 * time.Second
)

// A Display shows progress on standard error: as a bar on a terminal, and as lines anywhere else.
type Display struct {
	Shown time.Time // when it was last updated
	bar   *progressbar.ProgressBar
	line  string
}

func interval() time.Duration {
	if output.IsTerminal(os.Stderr) {
		return PollInterval
	}
	return LineInterval
}

// Due reports whether it is time for another update.
func (d *Display) Due() bool { return time.Since(d.Shown) >= interval() }

// Show updates the display. It ignores errors, since a broken terminal is no reason to stop the work.
func (d *Display) Show(line string, done, total int64) {
	if !output.IsTerminal(os.Stderr) {
		if line != d.line {
			output.Notef("%s", line)
			d.line, d.Shown = line, time.Now()
		}
		return
	}
	if d.bar == nil {
		d.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(20),
			progressbar.OptionSetPredictTime(false), progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish())
	}
	d.bar.ChangeMax64(total)
	d.bar.Describe(output.Escape(line))
	_ = d.bar.Set64(done)
	d.Shown = time.Now()
}

// Clear erases the bar, if there is one.
func (d *Display) Clear() {
	if d.bar != nil {
		_ = d.bar.Clear()
		d.bar = nil
	}
}

// A Gauge reports how far work has come, as text and as numbers in any unit. A total of 0 means unknown.
type Gauge func() (line string, done, total int64)

// Watch shows a gauge until finish is called. Work that ends before the first update shows nothing.
func Watch(read Gauge) (finish func()) {
	stop := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		var d Display
		defer d.Clear()
		for ticks := time.Tick(interval()); ; {
			select {
			case <-ticks:
			case <-stop:
				return
			}
			line, done, total := read()
			d.Show(line, min(done, total), total+1) // a full bar would clear itself
		}
	})
	return func() {
		close(stop)
		showing.Wait()
	}
}
