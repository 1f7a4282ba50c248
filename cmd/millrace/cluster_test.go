package main

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"millrace/test/rig"
)

// cluster start N [NAME=VALUE]... founds a cluster, and cluster join adds a node. Node N is then at
// $NODEN, and $MILLRACE_BROKERS is the first. cluster kill|launch|run|wipe|wait ID... acts on nodes.
func cmdCluster(ts *testscript.TestScript, args []string) {
	s := stateOf(ts)
	switch args[0] {
	case "start":
		nodes, err := strconv.Atoi(args[1])
		ts.Check(err)
		options := rig.Options{Kind: rig.Millrace, Dir: ts.Getenv("WORK"), Settings: map[string]string{}}
		for _, setting := range args[2:] {
			name, value, _ := strings.Cut(setting, "=")
			options.Settings[name] = value
		}
		s.cluster, err = rig.StartCluster(rig.ClusterOptions{Options: options, Nodes: nodes, Racks: map[int]string{1: "east"}})
		ts.Check(err)
		ts.Defer(s.cluster.Close)
		ts.Setenv("MILLRACE_BROKERS", s.cluster.Node(1).Addr)
	case "join":
		_, err := s.cluster.Join()
		ts.Check(err)
	default:
		for _, text := range args[1:] {
			id, err := strconv.Atoi(text)
			ts.Check(err)
			ts.Check(actOn(s.cluster.Node(id), args[0]))
		}
	}
	for _, b := range s.cluster.Nodes {
		ts.Setenv(fmt.Sprint("NODE", b.ID), b.Addr)
	}
}

func actOn(b *rig.Broker, action string) error {
	switch action {
	case "kill":
		b.Kill()
		return nil
	case "launch":
		return b.Launch()
	case "run":
		return b.Run()
	case "wipe":
		return b.Wipe()
	case "wait":
		if err := b.Wait(); b.Running() || !strings.Contains(b.Output(), "has been removed") {
			return fmt.Errorf("node %d did not leave (%w):\n%s", b.ID, err, b.Output())
		}
		return nil
	}
	return fmt.Errorf("unknown operation %s", action)
}

// until PATTERN ARG... runs millrace until it succeeds and its output has a match.
func cmdUntil(ts *testscript.TestScript, args []string) {
	for deadline := time.Now().Add(waitLimit); ts.Exec("millrace", args[1:]...) != nil || !matches(ts, args[0], ts.ReadFile("stdout")); {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting for %s", args[0])
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// ports N finds so many free ports in a row, and names them $PORT1 and on.
func cmdPorts(ts *testscript.TestScript, args []string) {
	count, err := strconv.Atoi(args[0])
	ts.Check(err)
	for free := 0; free < count; {
		addrs, err := rig.FreeAddrs(1)
		ts.Check(err)
		first := int(netip.MustParseAddrPort(addrs[0]).Port())
		for free = 0; free < count; {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first+free))
			if err != nil {
				break
			}
			listener.Close()
			ts.Setenv(fmt.Sprint("PORT", free+1), fmt.Sprint(first+free))
			free++
		}
	}
}
