package units

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

var sizes = map[string]uint64{
	"512": 512, "010": 10, "500kB": 500_000, "500kb": 500_000, "1.5MB": 1_500_000, "1.5 MiB": 1_572_864,
	"10M": 10_000_000, "0.125KiB": 128, "1.25GB": 1_250_000_000,
}

var refusedSizes = map[string]string{
	"1,5MB": "comma", "1,500": "comma", "1,500kB": "comma", "1.500kB": "three digits", "1.000": "three digits",
	"1.5": "needs a unit", "2.5B": "needs a unit", "10Mb": "bits", "10Mbit": "bits", "10mbps": "bits",
	"": "such as", "1.2.3MB": "such as", "-1": "such as", "1e6": "such as", "1 000": "such as", "99EiB": "such as",
}

func TestParseSize(t *testing.T) {
	for text, want := range sizes {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range refusedSizes {
		if got, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %d, %v; want an error with %q", text, got, err, want)
		}
	}
}

var now = time.Date(2026, 1, 31, 11, 0, 0, 0, time.UTC)

var twoHoursAgo = []string{
	"2026-01-31T09:00:00Z", "2026-01-31 10:00:00+01:00", "2026-01-31T09:00Z", "2026-01-31T09:00:00+0000",
	"2026-01-31T09:00:00.000+0000", "2026-01-31 14:30:00 +0530", "2026-01-31 06:00:00-03", "2026-01-31 09:00:00 UTC",
	"20260131T090000Z", "Sat, 31 Jan 2026 10:00:00 +0100", "1769850000000", "2h", "-120m", " 2h ",
}

func TestParseTime(t *testing.T) {
	for _, text := range twoHoursAgo {
		if got, err := ParseTime(text, now); err != nil || now.Sub(got) != 2*time.Hour {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	if got, err := ParseTime("2d", now); err != nil || now.Sub(got) != 48*time.Hour {
		t.Errorf("2d: got %v, %v", got, err)
	}
	for _, text := range []string{
		"", "0", "2026", "1769850000", "20261231", "202612310335", "261231033500", "20261231033500", "2026-01-31",
		"2026-01-31T09:00:00", "2026-01-31 09:00:00 CST", "01/02/2026", "+1h", "--1h", "1,5h", "3M", "yesterday",
	} {
		if got, err := ParseTime(text, now); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	for text := range sizes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseSize(text)
		if err == nil && strings.Contains(text, ",") {
			t.Fatalf("%q was read as %d", text, got)
		}
		if plain, notPlain := strconv.ParseUint(text, 10, 64); notPlain == nil && (err != nil || got != plain) {
			t.Fatalf("%q: got %d, %v", text, got, err)
		}
	})
}

func FuzzParseTime(f *testing.F) {
	for _, text := range twoHoursAgo {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseTime(text, now)
		later, _ := ParseTime(text, now.Add(time.Hour))
		if relative := !later.Equal(got); err == nil && relative && got.After(now) {
			t.Fatalf("%q ago is %v, which is yet to come", text, got)
		}
	})
}
