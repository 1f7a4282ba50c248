package main

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
)

const (
	pollInterval = 100 * time.Millisecond
	// lineInterval keeps a long move from filling a file with lines.
	lineInterval = 2 * time.Second
	// stallTimeout outlasts a node's restart.
	stallTimeout = time.Minute
)

type partitionName struct {
	topic  string
	number int32
}

// progress shows moves on standard error: as a bar on a terminal, and as lines anywhere else.
type progress struct {
	sizes map[partitionName]int64 // the bytes to copy, as last seen, of every partition that has moved
	bar   *progressbar.ProgressBar
	line  string
	shown time.Time
}

// expect counts moves that may be over before the first look.
func (g *progress) expect(moves []admin.Move) {
	if g.sizes == nil {
		g.sizes = map[partitionName]int64{}
	}
	for _, m := range moves {
		g.sizes[partitionName{m.Topic, m.Partition}] = 0
	}
}

// stalledError says that moves have long been blocked.
type stalledError struct {
	moves    int
	obstacle string
}

func (e stalledError) Error() string {
	return fmt.Sprintf("%s cannot go on (%s); they resume by themselves once that is put right", plural(e.moves, "move"), e.obstacle)
}

// follow waits until no moving partition matters. It gives up once all that do have long been blocked.
func (g *progress) follow(o *operator, matters func(admin.Partition) bool) error {
	defer g.clear()
	for advanced := time.Now(); ; {
		asked := time.Now()
		status, err := o.status()
		if err != nil {
			return err
		}
		var moving, blocked int
		var bytesLeft int64
		var obstacle string
		for _, p := range status.Partitions {
			if p.Moving == nil || !matters(p) {
				continue
			}
			name := partitionName{p.Topic, p.Partition}
			g.sizes[name] = max(g.sizes[name], p.Moving.TotalBytes)
			moving, bytesLeft = moving+1, bytesLeft+p.Moving.TotalBytes-p.Moving.CopiedBytes
			if p.Moving.Blocked {
				blocked, obstacle = blocked+1, fmt.Sprintf("%s-%d: %s", p.Topic, p.Partition, p.Why)
			}
		}
		if moving > 0 && status.Controller.Leader < 0 {
			blocked, obstacle = moving, "the controller: "+status.Controller.Why
		}
		if blocked < moving || obstacle == "" {
			advanced, obstacle = time.Now(), ""
		}
		if g.show(moving, bytesLeft, obstacle); moving == 0 {
			return nil
		}
		if time.Since(advanced) > stallTimeout {
			return stalledError{moving, obstacle}
		}
		time.Sleep(max(pollInterval, 4*time.Since(asked))) // a large status must not take the cluster's time
	}
}

func (g *progress) show(moving int, bytesLeft int64, obstacle string) {
	if len(g.sizes) == 0 {
		return
	}
	var total int64
	for _, size := range g.sizes {
		total += size
	}
	done, copied := len(g.sizes)-moving, total-bytesLeft
	line := fmt.Sprintf("%d of %s moved, %s of %s copied", done, plural(len(g.sizes), "partition"), humanize.IBytes(uint64(copied)), humanize.IBytes(uint64(total)))
	if obstacle != "" {
		line += "; " + obstacle
	}
	if isTerminal(os.Stderr) {
		g.draw(line, copied+int64(done), total+int64(len(g.sizes))) // so that empty partitions count too
	} else if line != g.line && (moving == 0 || time.Since(g.shown) > lineInterval) {
		notify("%s", line)
		g.line, g.shown = line, time.Now()
	}
}

// draw ignores errors, since a broken terminal is no reason to stop watching.
func (g *progress) draw(line string, done, total int64) {
	if g.bar == nil {
		g.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(20),
			progressbar.OptionSetPredictTime(false), progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish())
	}
	g.bar.ChangeMax64(total)
	g.bar.Describe(escape(line))
	_ = g.bar.Set64(done)
}

func (g *progress) clear() {
	if g.bar != nil {
		_ = g.bar.Clear()
		g.bar = nil
	}
}

// A gauge tells how far work has come, in words and in any unit. A total of 0 is unknown.
type gauge func() (line string, done, total int64)

// watch shows a gauge on standard error until finish is called. Quick work shows nothing.
func watch(read gauge) (finish func()) {
	interval := lineInterval
	if isTerminal(os.Stderr) {
		interval = pollInterval
	}
	stop := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		var g progress
		defer g.clear()
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
			case <-stop:
				return
			}
			line, done, total := read()
			if isTerminal(os.Stderr) {
				g.draw(line, min(done, total), total+1) // a full bar would clear itself
			} else if line != g.line {
				notify("%s", line)
				g.line = line
			}
		}
	})
	return func() {
		close(stop)
		showing.Wait()
	}
}

func progressFlag() cli.Flag {
	return switchFlag("progress", "show progress on standard error, and the totals at the end")
}

// watchTransfer shows progress unasked only on a terminal, and for a file: the other end of a pipe may be using the screen.
func watchTransfer(c *cli.Context, isFile bool, read gauge) (finish func()) {
	switch {
	case c.Bool("progress"):
		finish := watch(read)
		return func() {
			finish()
			line, _, _ := read()
			notify("%s", line)
		}
	case isFile && isTerminal(os.Stderr) && !c.IsSet("progress"):
		return watch(read)
	}
	return func() {}
}

func fileSize(f *os.File) (size int64, isFile bool) {
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
		return info.Size(), true
	}
	return 0, false
}
