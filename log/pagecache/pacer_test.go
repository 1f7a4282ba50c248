package pagecache

import (
	"testing"
	"testing/synctest"
	"time"

	"millrace/internal/vfs"
)

func TestColdReadersArePacedOnlyBesideAppends(t *testing.T) {
	const steps, rate = 1000, 500 * vfs.StepBytes // each byte takes two steps
	for name, c := range map[string]struct {
		bytesPerSecond, appendedPerStep int64
		want                            time.Duration
	}{
		"nothing is appended":      {rate, 0, 0},
		"a trickle is appended":    {rate, 1, time.Second},
		"half as much is appended": {rate, vfs.StepBytes / 4, time.Second / 2},
		"as much is appended":      {rate, vfs.StepBytes / 2, 0},
		"there is no limit":        {0, 1, 0},
		"the limit is tiny":        {1, 1, steps * maxPause},
	} {
		synctest.Test(t, func(t *testing.T) { // whose clock is not real
			p, began := Pacer{BytesPerSecond: c.bytesPerSecond}, time.Now()
			for range steps {
				p.Appended(c.appendedPerStep)
				p.Stepped(vfs.StepBytes)
			}
			if took := time.Since(began); (took - c.want).Abs() > 2*oversleep {
				t.Errorf("%s: the steps took %v, want %v", name, took, c.want)
			}
			time.Sleep(idleAfter)
			if _, busy := p.charge(vfs.StepBytes, time.Now()); busy {
				t.Errorf("%s: the pace outlasts the appends", name)
			}
		})
	}
}

func TestABurstOfAppendsPaysForTheStepsAfterIt(t *testing.T) {
	for burst, want := range map[int64]int64{1 << 20: 1 << 20, 100 * maxFreeBytes: maxFreeBytes} {
		p, now, free := Pacer{BytesPerSecond: 1}, time.Now(), int64(0)
		p.Appended(burst)
		for pause, _ := p.charge(vfs.StepBytes, now); pause <= 0; pause, _ = p.charge(vfs.StepBytes, now) {
			free += vfs.StepBytes / 2
		}
		if free != want {
			t.Errorf("%d bytes are read without a pause, want %d", free, want)
		}
	}
}
