package iobench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"millrace/internal/vfs"
)

// A pattern is one way of writing. Every pattern writes each block once into new files, so they
// differ only in order: in turn to the end of each file, as a broker does, or shuffled.
type pattern struct {
	files        int
	random, sync bool
}

func writeBenchmarks(manyFiles int) []benchmark {
	var benchmarks []benchmark
	for _, sync := range []bool{false, true} {
		for _, files := range []int{1, manyFiles} {
			for _, random := range []bool{false, true} {
				p := pattern{files, random, sync}
				benchmarks = append(benchmarks, benchmark{p.String(), p.run})
			}
		}
	}
	return benchmarks
}

func (p pattern) String() string {
	name := "sequential write"
	if p.random {
		name = "random write"
	}
	if p.files == 1 {
		name += ", 1 file"
	} else {
		name += fmt.Sprintf(", %d files", p.files)
	}
	if p.sync {
		name += ", fsync"
	}
	return name
}

// order lists the blocks as they are written. Block n is at n/files in file n%files.
func (p pattern) order(blocks int) []int {
	if p.random {
		return rand.New(rand.NewPCG(1, 1)).Perm(blocks)
	}
	order := make([]int, blocks)
	for i := range order {
		order[i] = i
	}
	return order
}

func (p pattern) run(ctx context.Context, o Options) (Result, error) {
	var files []*os.File
	defer func() {
		for _, f := range files {
			_ = f.Close() // they are synced, or the case has failed already
		}
	}()
	for len(files) < p.files && ctx.Err() == nil {
		f, err := o.create()
		if err != nil {
			return Result{}, err
		}
		files = append(files, f)
	}
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	// Otherwise this case would pay for creating its files, and for deleting those of the last.
	if err := syncFiles(files); err != nil {
		return Result{}, err
	}
	result, err := p.write(ctx, o, files)
	if err != nil || p.sync {
		return result, err
	}
	began := time.Now()
	err = syncFiles(files)
	result.FlushSeconds = time.Since(began).Seconds()
	return result, err
}

func (p pattern) write(ctx context.Context, o Options, files []*os.File) (Result, error) {
	block, order := noise(o.Block), p.order(int(o.Size/o.Block))
	return measure(ctx, o.Time, len(order), o.Block, func(i int) error {
		f := files[order[i]%p.files]
		if _, err := f.WriteAt(block, int64(order[i]/p.files)*o.Block); err != nil || !p.sync {
			return err
		}
		return vfs.Datasync(f)
	})
}

func syncFiles(files []*os.File) error {
	if vfs.SyncfsWorks(files[0]) {
		return vfs.Syncfs(files[0])
	}
	for _, f := range files {
		if err := vfs.Datasync(f); err != nil {
			return err
		}
	}
	return nil
}
