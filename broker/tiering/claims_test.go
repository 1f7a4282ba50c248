package tiering

import (
	"testing"
	"time"

	"millrace/broker/metadata"
)

func TestANodeKeepsItsFirstClaimFromWhereItRuns(t *testing.T) {
	now := time.UnixMilli(0).Add(2 * claimMemory)
	old := forgettable([]metadata.RemoteClaim{
		{Name: "elsewhere", Location: "a"},
		{Name: "first", Location: "b"},
		{Name: "second", Location: "b"},
		{Name: "stored", Location: "b"},
		{Name: "recent", Location: "b", Made: now.UnixMilli()},
	}, []string{"stored"}, "b", now)
	if len(old) != 2 || old[0].Name != "elsewhere" || old[1].Name != "second" {
		t.Errorf("forgets %+v", old)
	}
}
