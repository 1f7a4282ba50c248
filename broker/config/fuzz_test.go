package config

import (
	"os"
	"path/filepath"
	"testing"
)

// FuzzFile loads any file, as a broker's and as a client's.
func FuzzFile(f *testing.F) {
	f.Add([]byte("node.id=2\nlog.retention.hours: 1\\\r\n  2\n# note\nlisteners=PLAINTEXT://:9092\n"))
	f.Add([]byte("\xff\xfea\x00=\x00\\\x00u\x00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		path := filepath.Join(t.TempDir(), "settings")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		_, _, _ = Load(Inputs{File: path})
		_, _ = LoadClient(path)
	})
}

// FuzzValue gives each setting any value. One that is taken is shown in a form that means the same.
func FuzzValue(f *testing.F) {
	values := []string{"1", "-1", "true", "compact,delete", "0:1,2:3", "1@a:1,2@b:2", "PLAINTEXT://[::1]:9092", "0.5", ""}
	for i, value := range values {
		f.Add(value, uint8(i))
	}
	defaults, _, err := Load(Inputs{})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, value string, pick uint8) {
		for i := range settings {
			s, b := &settings[i], defaults
			if i == int(pick) {
				_, _, _ = Load(Inputs{Set: []string{s.name + "=" + value}})
			}
			if s.value.parse(&b, value) != nil {
				continue
			}
			shown := s.value.format(&b)
			if err := s.value.parse(&b, shown); err != nil || s.value.format(&b) != shown {
				t.Fatalf("%s=%q is shown as %q, and then as %q: %v", s.name, value, shown, s.value.format(&b), err)
			}
		}
	})
}
