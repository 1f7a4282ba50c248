// Package units reads sizes and times as people type them. It refuses a spelling that means different
// things to different people, and its errors say what to write instead.
package units

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

var (
	sizeForm = regexp.MustCompile(`^([0-9.,]+) *([A-Za-z]*)$`)
	// thousands is how much of Europe writes 1500, and how others write one and a half.
	thousands = regexp.MustCompile(`^[1-9][0-9]{0,2}\.[0-9]{3}$`)
	// bits matches Mb, and not mb, which people type for megabytes.
	bits = regexp.MustCompile(`^[KMGTPE]i?b$|(?i:bits?|bps)$`)
)

// ParseSize reads a number of bytes, such as 512, 1.5MB or 16KiB.
func ParseSize(text string) (uint64, error) {
	errForm := errors.New("give a size such as 512, 500kB or 1.5MiB")
	match := sizeForm.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return 0, errForm
	}
	switch number, unit := match[1], match[2]; {
	case strings.Contains(number, ","):
		return 0, errors.New("a comma may mark decimals or thousands; write 1.5MB or 1500kB")
	case thousands.MatchString(number):
		return 0, errors.New("a point before three digits may mark decimals or thousands; write 1.5MB or 1500kB")
	case bits.MatchString(unit):
		return 0, errors.New("that unit stands for bits; give bytes, as in 10MB")
	case strings.Contains(number, ".") && (unit == "" || strings.EqualFold(unit, "B")):
		return 0, errors.New("a fraction needs a unit, as in 1.5MB")
	}
	n, err := humanize.ParseBytes(match[0])
	if err != nil {
		return 0, errForm
	}
	return n, nil
}

const (
	// firstMilli, in 2001, is the first time that has 13 digits. A shorter number is likelier to be
	// seconds, or a date such as 202612310335.
	firstMilli = 1_000_000_000_000
	// LastMilli is the latest timestamp that the Kafka client library can carry, in 2262.
	LastMilli = math.MaxInt64 / int64(time.Millisecond)
)

// ParseMillis reads milliseconds since 1970, and no number that could stand for another time.
func ParseMillis(text string) (time.Time, bool) {
	millis, err := strconv.ParseInt(text, 10, 64)
	return time.UnixMilli(millis), err == nil && millis >= firstMilli && millis <= LastMilli
}

// layouts are ISO 8601's, with a T or a space, and that of 'date -R'. Each has a zone.
var layouts = func() []string {
	var all []string
	for _, local := range []string{
		"2006-01-02T15:04:05", "2006-01-02 15:04:05", "2006-01-02T15:04", "2006-01-02 15:04",
		"20060102T150405", "Mon, 2 Jan 2006 15:04:05",
	} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " Z07", " UTC"} {
			all = append(all, local+zone)
		}
	}
	return all
}()

// ParseTimestamp reads a date and a time with their zone. Of the zones' names it takes only UTC,
// since others, such as CST and IST, stand for several.
func ParseTimestamp(text string) (time.Time, bool) {
	for _, layout := range layouts {
		if when, err := time.Parse(layout, text); err == nil {
			return when, true
		}
	}
	return time.Time{}, false
}

var (
	digits  = regexp.MustCompile(`^[0-9]+$`)
	daysAgo = regexp.MustCompile(`^([0-9]{1,5})d$`)
)

// ParseTime reads a timestamp, milliseconds since 1970, or how long before now.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if when, ok := ParseTimestamp(text); ok {
		return when, nil
	}
	if when, ok := ParseMillis(text); ok {
		return when, nil
	}
	if digits.MatchString(text) {
		return time.Time{}, errors.New("that number may be a date or seconds; " +
			"give milliseconds since 1970 in 13 digits, or a time with its zone, as in 2026-01-31T09:00:00Z")
	}
	if match := daysAgo.FindStringSubmatch(text); match != nil {
		days, _ := strconv.Atoi(match[1])
		return now.UTC().AddDate(0, 0, -days), nil
	}
	ago, err := time.ParseDuration(strings.TrimPrefix(text, "-"))
	if err != nil || ago < 0 || strings.Contains(text, "+") {
		return time.Time{}, errors.New("give a time with its zone, as in 2026-01-31T09:00:00Z, " +
			"milliseconds since 1970, or how long ago, as in 90m or 2d")
	}
	return now.Add(-ago), nil
}
