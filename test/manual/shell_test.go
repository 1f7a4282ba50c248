package manual

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"millrace/test/rig"
)

// stepTimeout only bounds a step that hangs.
const stepTimeout = 90 * time.Second

// A shell is one reader's terminal.
type shell struct {
	t        *testing.T
	home     string // where the commands run
	scratch  string // scripts and their output
	input    io.Writer
	statuses *os.File
	lines    *bufio.Reader     // of statuses
	ports    map[string]string // the real one, by the page's
	count    int
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newShell(t *testing.T) *shell {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("bash is not installed")
	}
	binary, err := rig.Binary()
	check(t, err)
	checkout, err := filepath.Abs(root)
	check(t, err)
	s := &shell{t: t, scratch: t.TempDir(), ports: map[string]string{}}
	s.home, err = filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	check(t, os.Symlink(binary, filepath.Join(s.scratch, "millrace")))

	cmd := exec.Command("bash", "--norc")
	cmd.Dir, cmd.SysProcAttr = s.home, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = []string{
		"PATH=" + s.scratch + string(os.PathListSeparator) + os.Getenv("PATH"), "HOME=" + s.home, "TMPDIR=" + s.scratch,
		"CHECKOUT=" + checkout,
		s.move("MILLRACE_BROKERS=localhost:9092"),
		s.move("MILLRACE_FALLBACK_LISTENERS=127.0.0.1:9092"),
		s.move("MILLRACE_HTTP_LISTENER=127.0.0.1:9644"),
	}
	statuses, written, err := os.Pipe()
	check(t, err)
	defer written.Close()
	s.statuses, s.lines, cmd.ExtraFiles = statuses, bufio.NewReader(statuses), []*os.File{written}
	s.input, err = cmd.StdinPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		// Every process of the page holds the pipe, so its end shows that none still writes to the directories.
		_ = statuses.SetReadDeadline(time.Now().Add(stepTimeout))
		_, _ = io.Copy(io.Discard, statuses)
		statuses.Close()
	})
	// If the test dies, the shell's input ends, and it takes its process group with it.
	_, err = io.WriteString(s.input, "trap 'kill -KILL -$$' EXIT; set -o pipefail; _status=0\n")
	check(t, err)
	return s
}

var (
	pagePort  = regexp.MustCompile(`:9\d{3}\b`)
	emptyHost = regexp.MustCompile(`([\s=,'"]|//)(:9\d{3}\b)`)
)

// move replaces a page's ports.
func (s *shell) move(text string) string {
	return pagePort.ReplaceAllStringFunc(emptyHost.ReplaceAllString(text, "${1}127.0.0.1$2"), func(port string) string {
		if s.ports[port] == "" {
			addrs, err := rig.FreeAddrs(1)
			check(s.t, err)
			_, free, err := net.SplitHostPort(addrs[0])
			check(s.t, err)
			s.ports[port] = ":" + free
		}
		return s.ports[port]
	})
}

// run returns what a script printed, and whether any of its commands failed.
func (s *shell) run(script string) (output string, failed bool, err error) {
	s.count++
	path := filepath.Join(s.scratch, fmt.Sprint("step-", s.count))
	// The trap is set inside the file, where it sees each command. $? is that of the step before.
	text := "trap '_failed=1' ERR; (exit $_status) && :\n" + s.move(script) + "\n_status=$?; trap - ERR\n"
	check(s.t, os.WriteFile(path, []byte(text), 0o600))
	_, err = fmt.Fprintf(s.input, "_failed=0; . '%s' >'%[1]s.out' 2>&1 </dev/null; echo $?$_failed$_status >&3\n", path)
	check(s.t, err)
	check(s.t, s.statuses.SetReadDeadline(time.Now().Add(stepTimeout)))
	status, err := s.lines.ReadString('\n')

	printed, _ := os.ReadFile(path + ".out")
	output = strings.ReplaceAll(string(printed), s.home+"/", "")
	for page, actual := range s.ports {
		output = strings.ReplaceAll(output, actual, page)
	}
	return output, status != "000\n", err
}
