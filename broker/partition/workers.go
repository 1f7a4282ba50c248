package partition

import "sync"

// workers run jobs on a few goroutines. A goroutine for each of thousands of jobs would grow a new stack every time.
type workers struct {
	limit, size int
	jobs        chan func()
	running     sync.WaitGroup
}

func newWorkers(limit int) *workers { return &workers{limit: limit, jobs: make(chan func(), limit)} }

// do and finish are for one goroutine.
func (w *workers) do(job func()) {
	if w.size < w.limit {
		w.size++
		w.running.Go(func() {
			for job := range w.jobs {
				job()
			}
		})
	}
	w.jobs <- job
}

func (w *workers) finish() {
	close(w.jobs)
	w.running.Wait()
}
