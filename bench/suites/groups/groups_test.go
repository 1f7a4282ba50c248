package groups

import (
	"testing"
	"time"
)

func TestLoggedPassesAreSummedWhateverTheOrderOfTheirFields(t *testing.T) {
	const output = `{"records":400,"durationMs":12,"topic":"a","message":"compacted a partition"}
{"topic":"a","durationMs":30,"message":"compacted a partition"}
{"topic":"b","durationMs":500,"message":"compacted a partition"}
{"topic":"a","message":"created a topic"}
`
	if got := loggedPasses(output, "a"); got != 42*time.Millisecond {
		t.Errorf("got %v", got)
	}
}
