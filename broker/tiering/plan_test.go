package tiering

import (
	"strings"
	"testing"
	"time"

	"millrace/broker/config"
	"millrace/log"
	"millrace/log/remote/manifest"
	"millrace/protocol/batch"
	"millrace/replication"
)

func TestWhatIsDue(t *testing.T) {
	var segments []log.Extent // of 100 bytes each, and 400, 300, 200 and 100 ms old
	for i := range batch.Offset(4) {
		at := 100 * int64(i)
		segments = append(segments, log.Extent{
			Start: log.Point{Offset: 10 * i}, End: log.Point{Offset: 10*i + 10}, Size: 100, MaxTimestamp: at, LastAppend: at,
		})
	}
	for _, c := range []struct {
		settings         string
		uploaded, stable batch.Offset
		want             string
	}{
		{"", 0, 40, "012"},
		{"", 15, 40, "12"},
		{"", 0, 29, "01"},
		{"remote.storage.enable=false", 0, 40, ""},
		{"remote.log.copy.disable=true", 0, 40, ""},
		{"local.retention.ms=99", 0, 40, "0123"},
		{"remote.copy.lag.ms=300", 0, 40, "01"},
		{"remote.copy.lag.ms=-1 local.retention.ms=400", 0, 40, "0"},
		{"remote.copy.lag.ms=-1 remote.copy.lag.bytes=200", 0, 40, "01"},
		{"remote.copy.lag.ms=-1 remote.copy.lag.bytes=0", 0, 40, "012"},
		{"remote.copy.lag.ms=999 local.retention.bytes=300", 0, 40, "0"},
		{"delivery.delay.ms=250", 0, 40, "01"},
	} {
		overrides := map[string]string{config.RemoteStorageEnable: "true"}
		for setting := range strings.FieldsSeq(c.settings) {
			name, value, _ := strings.Cut(setting, "=")
			overrides[name] = value
		}
		settings, err := config.Default().Topic.With(overrides)
		status := replication.Status{Stable: c.stable, Remote: &manifest.Manifest{Refs: []manifest.Ref{{Object: manifest.Object{To: c.uploaded}}}}}
		var got []byte
		for _, s := range due(segments, status, settings, 400) {
			got = append(got, byte('0'+s.Start.Offset/10))
		}
		if string(got) != c.want || err != nil {
			t.Errorf("%+v gave %q, %v", c, got, err)
		}
	}
}

func TestUploadsYieldOnlyWhileTheyKeepUp(t *testing.T) {
	var tail log.Extent
	var now time.Time
	begin := func() func() bool {
		return whileAhead(func() log.Extent { return tail }, func() time.Time { return now })
	}
	mayYield := begin()
	tail.End.Offset++
	if !mayYield() {
		t.Error("an append has ended the yielding")
	}
	tail.Start = tail.End
	if mayYield() {
		t.Error("it yields after a roll")
	}
	mayYield = begin()
	now = now.Add(maxYieldTime)
	if mayYield() {
		t.Error("it yields for too long")
	}
}
