package partition

import "sync"

// crew runs jobs on a few goroutines. One for each of thousands of jobs would grow a new stack every time.
type crew struct {
	limit, size int
	jobs        chan func()
	members     sync.WaitGroup
}

func newCrew(limit int) *crew { return &crew{limit: limit, jobs: make(chan func(), limit)} }

// do and finish are for one goroutine.
func (c *crew) do(job func()) {
	if c.size < c.limit {
		c.size++
		c.members.Go(func() {
			for job := range c.jobs {
				job()
			}
		})
	}
	c.jobs <- job
}

func (c *crew) finish() {
	close(c.jobs)
	c.members.Wait()
}
