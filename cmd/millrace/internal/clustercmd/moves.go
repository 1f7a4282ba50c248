package clustercmd

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"millrace/broker/admin"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/output"
	"millrace/cmd/millrace/internal/progress"
)

// stallTimeout outlasts a node's restart.
const stallTimeout = time.Minute

type partitionName struct {
	topic  string
	number int32
}

// A moveTracker follows partition reassignments and shows their progress.
type moveTracker struct {
	sizes   map[partitionName]int64 // the bytes to copy, as last seen, of every partition that has moved
	display progress.Display
}

// expect counts planned moves, which may be over before the first status shows them.
func (g *moveTracker) expect(moves []admin.Move) {
	if g.sizes == nil {
		g.sizes = map[partitionName]int64{}
	}
	for _, m := range moves {
		g.sizes[partitionName{m.Topic, m.Partition}] = 0
	}
}

// A stalledError means that every remaining move has been blocked for stallTimeout.
type stalledError struct {
	moves    int
	obstacle string
}

func (e stalledError) Error() string {
	return fmt.Sprintf("%s cannot go on (%s); they resume by themselves once that is fixed", output.Plural(e.moves, "move"), e.obstacle)
}

// follow waits until none of the wanted partitions is moving, or fails with a stalledError.
func (g *moveTracker) follow(o *client.Operator, wanted func(admin.Partition) bool) error {
	defer g.display.Clear()
	for advanced := time.Now(); ; {
		asked := time.Now()
		status, err := o.Status()
		if err != nil {
			return err
		}
		var moving, blocked int
		var bytesLeft int64
		var obstacle string
		for _, p := range status.Partitions {
			if p.Moving == nil || !wanted(p) {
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
		g.show(moving, bytesLeft, obstacle)
		if moving == 0 {
			return nil
		}
		if time.Since(advanced) > stallTimeout {
			return stalledError{moving, obstacle}
		}
		time.Sleep(max(progress.PollInterval, 4*time.Since(asked))) // poll less often if a status is costly
	}
}

func (g *moveTracker) show(moving int, bytesLeft int64, obstacle string) {
	if len(g.sizes) == 0 {
		return
	}
	var total int64
	for _, size := range g.sizes {
		total += size
	}
	done, copied := len(g.sizes)-moving, total-bytesLeft
	line := fmt.Sprintf("%d of %s moved, %s of %s copied",
		done, output.Plural(len(g.sizes), "partition"), humanize.IBytes(uint64(copied)), humanize.IBytes(uint64(total)))
	if obstacle != "" {
		line += "; " + obstacle
	}
	if moving == 0 || g.display.Due() {
		g.display.Show(line, copied+int64(done), total+int64(len(g.sizes))) // so that empty partitions count too
	}
}
