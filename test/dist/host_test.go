//go:build dist && linux

package dist

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// A host is a network namespace, in which the default ports are free and nothing else can be reached.
type host struct {
	namespace *os.File
	ip        string // on its parent's bridge
	guests    int
}

const threadNamespace = "/proc/thread-self/ns/net"

// elsewhere runs f on a thread that it may move to another namespace.
func elsewhere(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err)
		}
	}()
	return f()
}

func newHost(t *testing.T) *host {
	t.Helper()
	h := new(host)
	must(t, elsewhere(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			h.namespace, err = os.Open(threadNamespace)
		}
		return err
	}))
	t.Cleanup(func() { _ = h.namespace.Close() })
	h.configure(t, "link set lo up")
	return h
}

// do puts the sockets and processes that f makes on the host.
func (h *host) do(f func() error) error {
	return elsewhere(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

func (h *host) output(t *testing.T, cmd *exec.Cmd, input string) (printed string) {
	t.Helper()
	cmd.Stdin = strings.NewReader(input)
	must(t, h.do(func() error {
		printed = output(t, cmd)
		return nil
	}))
	return printed
}

func (h *host) configure(t *testing.T, lines ...string) {
	t.Helper()
	h.output(t, command("/", "ip", "-batch", "-"), strings.Join(lines, "\n")+"\n")
}

// newGuest makes a container's network, on a bridge of this host's.
func (h *host) newGuest(t *testing.T) *host {
	t.Helper()
	h.guests++
	if h.guests == 1 {
		h.configure(t, "link add bridge0 type bridge", "address add 192.0.2.254/24 dev bridge0", "link set bridge0 up")
	}
	guest := newHost(t)
	guest.ip = fmt.Sprint("192.0.2.", h.guests)
	h.configure(t,
		fmt.Sprintf("link add guest%d type veth peer name eth0 netns /proc/%d/fd/%d", h.guests, os.Getpid(), guest.namespace.Fd()),
		fmt.Sprintf("link set guest%d master bridge0 up", h.guests))
	guest.configure(t, "address add "+guest.ip+"/24 dev eth0", "link set eth0 up")
	return guest
}

func (h *host) dial(address string) (conn net.Conn, err error) {
	err = h.do(func() (err error) {
		conn, err = net.DialTimeout("tcp", address, waitTimeout)
		return err
	})
	return conn, err
}

// get succeeds if the answer to an HTTP request is 200.
func (h *host) get(address, path string) error {
	conn, err := h.dial(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\nHost: %s\r\n\r\n", path, address); err != nil {
		return err
	}
	answer, err := io.ReadAll(conn)
	if err == nil && !strings.HasPrefix(string(answer), "HTTP/1.0 200") {
		return fmt.Errorf("%s%s answers %q", address, path, answer)
	}
	return err
}

// publish forwards a port of the host to a guest, as an engine does, and returns its address.
func (h *host) publish(t *testing.T, address, target string) string {
	t.Helper()
	var listener net.Listener
	must(t, h.do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	var all sync.WaitGroup
	all.Go(func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			inner, err := h.dial(target)
			if err != nil {
				_ = outer.Close()
				continue
			}
			for _, ends := range [][2]net.Conn{{outer, inner}, {inner, outer}} {
				all.Go(func() {
					_, _ = io.Copy(ends[0], ends[1]) // an error ends the connection as its close does
					_ = ends[0].Close()
				})
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		all.Wait()
	})
	return listener.Addr().String()
}

func (h *host) kcat(t *testing.T, input string, args ...string) string {
	t.Helper()
	return h.output(t, command("/", append([]string{"timeout", fmt.Sprint(waitTimeout.Seconds()), "kcat"}, args...)...), input)
}

// roundTrip has kcat write one record more, and read it after those that are there already.
func (h *host) roundTrip(t *testing.T, broker string, records ...string) {
	t.Helper()
	h.kcat(t, records[len(records)-1]+"\n", "-b", broker, "-P", "-t", "greetings")
	if got := strings.Fields(h.kcat(t, "", "-b", broker, "-C", "-t", "greetings", "-e")); !slices.Equal(got, records) {
		t.Fatalf("kcat read %q, want %q", got, records)
	}
}

// expectServed runs a broker that has the default ports, for one round trip.
func (h *host) expectServed(t *testing.T, broker *exec.Cmd, records ...string) {
	t.Helper()
	p := launch(t, h, broker)
	eventually(t, func() error { return h.get("127.0.0.1:9644", "/readyz") })
	h.roundTrip(t, "127.0.0.1:9092", records...)
	p.stop(t)
}
