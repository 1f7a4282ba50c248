package peer

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"millrace/replication"
)

// parallelTasks is high enough for many elections to share each sync.
const parallelTasks = 64

// TaskReply answers a call that lists tasks.
type TaskReply struct {
	Failures []string `json:"failures,omitempty"` // one for each task; empty if it worked
}

// RunTasks runs the tasks of a call side by side.
func RunTasks[Task any](tasks []Task, run func(Task) error) TaskReply {
	failures := make([]string, len(tasks))
	var all errgroup.Group
	all.SetLimit(parallelTasks)
	for i, task := range tasks {
		all.Go(func() error {
			if err := run(task); err != nil {
				failures[i] = err.Error()
			}
			return nil
		})
	}
	_ = all.Wait() // each task keeps its own error
	return TaskReply{failures}
}

// SendTasks has nodes[i] run tasks[i], with one call to each node, all at once. It returns an error for each task.
func SendTasks[Task any](tasks []Task, nodes []replication.NodeID, call func(replication.NodeID, []Task) (TaskReply, error)) []error {
	byNode, positions := map[replication.NodeID][]Task{}, map[replication.NodeID][]int{}
	for i, node := range nodes {
		byNode[node], positions[node] = append(byNode[node], tasks[i]), append(positions[node], i)
	}
	failures := make([]error, len(tasks))
	var all sync.WaitGroup
	for node, own := range byNode {
		all.Go(func() {
			reply, err := call(node, own)
			for i, position := range positions[node] {
				if err != nil || len(reply.Failures) != len(own) {
					failures[position] = fmt.Errorf("node %d did not answer", node)
				} else if reply.Failures[i] != "" {
					failures[position] = errors.New(reply.Failures[i])
				}
			}
		})
	}
	all.Wait()
	return failures
}
