package harness

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"millrace/internal/units"
)

// Size is a positive number of bytes, written as 512, 16KiB or 1GB.
type Size int64

func (s Size) String() string { return strings.Replace(humanize.IBytes(uint64(s)), ".0 ", " ", 1) }

// Set parses a size.
func (s *Size) Set(text string) error {
	n, err := units.ParseSize(text)
	if err != nil || n == 0 || n > math.MaxInt64 {
		return errors.New("want a positive size, such as 16KiB")
	}
	*s = Size(n)
	return nil
}

func setCount(count *int, text string) error {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 1 {
		return errors.New("want positive numbers")
	}
	*count = int(n)
	return nil
}

// CountFlag adds a flag that takes a positive number. Here and below, the variable's value is the default.
func CountFlag(flags *flag.FlagSet, count *int, name, usage string) {
	flags.Func(name, fmt.Sprintf("`number` %s (default %d)", usage, *count), func(text string) error { return setCount(count, text) })
}

// CountsFlag adds a flag that takes a list of positive numbers.
func CountsFlag(flags *flag.FlagSet, counts *[]int, name, usage string) {
	listFlag(flags, counts, name, usage, setCount)
}

func listFlag[T any](flags *flag.FlagSet, values *[]T, name, usage string, set func(*T, string) error) {
	flags.Func(name, fmt.Sprintf("`list` of %s, one case each (default %v)", usage, *values), func(list string) (err error) {
		texts := strings.Split(list, ",")
		*values = make([]T, len(texts))
		for i := 0; i < len(texts) && err == nil; i++ {
			err = set(&(*values)[i], texts[i])
		}
		return err
	})
}

// DurationFlag adds a flag that takes a duration from 1ms to limit.
func DurationFlag(flags *flag.FlagSet, d *time.Duration, limit time.Duration, name, usage string) {
	flags.Func(name, fmt.Sprintf("`duration` %s (default %v)", usage, *d), func(text string) (err error) {
		if *d, err = time.ParseDuration(text); err != nil || *d < time.Millisecond || *d > limit {
			return fmt.Errorf("want a duration from 1ms to %v", limit)
		}
		return nil
	})
}

// SubsetFlag adds a flag that narrows a list. The list keeps its order, so that a report's does not depend on the flag's.
func SubsetFlag[T ~string](flags *flag.FlagSet, chosen *[]T, name string) {
	all := *chosen
	flags.Func(name, fmt.Sprintf("`list` of %s to run (default all of %v)", name, all), func(list string) error {
		names := strings.Split(list, ",")
		for _, name := range names {
			if !slices.Contains(all, T(name)) {
				return fmt.Errorf("%q is not one of %v", name, all)
			}
		}
		*chosen = slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !slices.Contains(names, string(v)) })
		return nil
	})
}

func settingFlag(settings map[string]string) func(string) error {
	return func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("want NAME=VALUE")
		}
		settings[name] = value
		return nil
	}
}
