package config

import "testing"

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
