package broker

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
)

func TestCompatibilityPageListsTheAPIs(t *testing.T) {
	page, err := os.ReadFile("../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	rows := []string{"|---|---|---|---|"}
	for _, a := range apis() {
		limit := strings.Replace(humanize.IBytes(uint64(a.maxBytes)), ".0", "", 1)
		if a.maxBytes == anyFrame {
			limit = "`socket.request.max.bytes`"
		}
		rows = append(rows, fmt.Sprintf("| %s | %d | %d–%d | %s |", a.name(), a.key, a.oldest, a.newest, limit))
	}
	if table := strings.Join(rows, "\n"); !strings.Contains(string(page), table+"\n\n") {
		t.Fatalf("the page should hold this table:\n%s", table)
	}
}

func TestEveryAPIDeclaresItsAuthorization(t *testing.T) {
	for _, a := range apis() {
		if !a.access.declared {
			t.Errorf("%s says neither what it checks nor that it is for anyone", a.name())
		}
	}
}
