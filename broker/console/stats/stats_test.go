package stats

import "testing"

func TestRemoteSizeIsUnknownWithoutEveryLeaderOrTheRight(t *testing.T) {
	var sum Usage
	sum.Add(Usage{Bytes: 1})
	if sum.Remote.Covering(2, true) != nil {
		t.Error("a topic that is not tiered has a remote size")
	}
	for _, node := range []RemoteUsage{{Bytes: 5, Leaders: 1}, {}, {Bytes: 7, Leaders: 1}} {
		sum.Add(Usage{Remote: &node})
	}
	got := [...]int64{sum.Remote.Covering(2, true).Bytes, sum.Remote.Covering(3, true).Bytes, sum.Remote.Covering(2, false).Bytes}
	if got != [...]int64{12, Unknown, Unknown} {
		t.Errorf("the sizes are %v", got)
	}
}
