package recordio

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestReadLines(t *testing.T) {
	const maxBytes = 200_000
	longest := strings.Repeat("x", maxBytes-1)
	broken := io.MultiReader(strings.NewReader("a\nhalf"), iotest.ErrReader(errors.New("disk error")))
	for name, c := range map[string]struct {
		input   io.Reader
		split   Splitter
		want    []string
		wantErr string
	}{
		"empty":            {input: strings.NewReader("")},
		"only a mark":      {input: strings.NewReader("\ufeff")},
		"no final newline": {input: strings.NewReader("a\n\nb"), want: []string{"a", "", "b"}},
		"saved on Windows": {input: strings.NewReader("\ufeffa\r\n\r\n\ufeffb\rc\r\n"), want: []string{"a", "", "b\rc"}},
		"joined files":     {input: strings.NewReader("\ufeffa\n\ufeff\ufeffb\ufeffc\n\ufeff"), want: []string{"a", "b\ufeffc"}},
		"joined to UTF-16": {input: strings.NewReader("a\n\xff\xfeb\x00\n\x00"), want: []string{"a"}, wantErr: "iconv"},
		"saved with CR":    {input: strings.NewReader("a\r\rb\r"), want: []string{"a", "", "b"}},
		"a CR inside":      {input: strings.NewReader("a\rb"), want: []string{"a\rb"}},
		"UTF-16":           {input: strings.NewReader("\xff\xfea\x00\n\x00"), wantErr: "iconv"},
		"too long":         {input: strings.NewReader(longest + "\n" + longest + "x\nb\n"), want: []string{longest}, wantErr: "longer than 200000"},
		"delimited":        {input: strings.NewReader("\ufeffa\r\n>->->b-"), split: Splitter{Delimiter: []byte("->")}, want: []string{"\ufeffa\r\n>", "", "b-"}},
		"whole":            {input: strings.NewReader("\xff\xfe\r\n"), split: Splitter{Whole: true}, want: []string{"\xff\xfe\r\n"}},
		"whole and long":   {input: strings.NewReader(longest + "\n\n"), split: Splitter{Whole: true}, wantErr: "longer than 200000"},
		"failed read":      {input: broken, want: []string{"a"}, wantErr: "disk error"},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			var gotErr string
			for line := range ReadLines(c.input, c.split, maxBytes) {
				switch {
				case line.Err != nil:
					gotErr = line.Err.Error()
				case line.Text == nil:
					t.Error("an empty line became a tombstone")
				default:
					got = append(got, string(line.Text))
				}
			}
			if !slices.Equal(got, c.want) || !strings.Contains(gotErr, c.wantErr) || c.wantErr == "" && gotErr != "" {
				t.Errorf("got %.20q and error %q, want %.20q and %q", got, gotErr, c.want, c.wantErr)
			}
		})
	}
}
