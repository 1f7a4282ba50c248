package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rs/zerolog"

	"millrace/broker/auth"
)

func open(t *testing.T, path string) (*Log, *bytes.Buffer) {
	t.Helper()
	server := new(bytes.Buffer)
	l, err := Open(path, zerolog.New(server).Level(zerolog.ErrorLevel))
	if err != nil {
		t.Fatal(err)
	}
	return l, server
}

type entry struct {
	Name  string
	Count int
}

func entries(t *testing.T, data []byte) (all []entry) {
	t.Helper()
	for line := range bytes.Lines(data) {
		var e entry
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		all = append(all, e)
	}
	return all
}

func TestAFloodOfDenialsIsBoundedAndCountedExactly(t *testing.T) {
	l, server := open(t, "")
	const denials = 30_000
	for i := range denials {
		l.Denied(Denial{Who: auth.Identity{Principal: auth.Anonymous, Host: fmt.Sprint(i % 500)}, Name: fmt.Sprint(i % 5000)})
	}
	l.Close()
	all, total := entries(t, server.Bytes()), 0
	for _, e := range all {
		total += e.Count
	}
	if total != denials || len(all) != 2*maxDenials+maxClients+1 {
		t.Fatalf("%d lines count %d denials", len(all), total)
	}
}

func TestChangesWaitForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, server := open(t, "")
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			for range 2*maxChanges + 1 {
				l.Changed(ctx, Change{})
			}
		}()
		for i, next := range []func(){l.Flush, cancel, l.Close} {
			synctest.Wait()
			if got, want := bytes.Count(server.Bytes(), []byte("\n")), min((i+1)*maxChanges, 2*maxChanges+1); got != want {
				t.Fatalf("%d lines, want %d", got, want)
			}
			next()
		}
	})
}

func TestTextStaysTextAndAFailedFileLosesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	l, server := open(t, path)
	const forged = "a\"}\n{\"audit\":\"changed\"}\x1b[2J"
	l.Denied(Denial{Name: forged})
	l.Denied(Denial{Name: strings.Repeat("\xff", 1<<20)})
	data, _ := os.ReadFile(path)
	if all := entries(t, data); len(all) != 2 || all[0].Name != forged || len(data) > 4000 || bytes.Contains(data, []byte("\x1b")) || server.Len() > 0 {
		t.Fatalf("the file holds %q, and the server's output %q", data, server)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatal(info.Mode(), err)
	}
	_ = l.file.Close()
	l.Changed(t.Context(), Change{Name: "kept"})
	if len(entries(t, server.Bytes())) != 1 || !strings.Contains(server.String(), `"name":"kept"`) {
		t.Fatalf("the server's output holds %q", server)
	}
}
