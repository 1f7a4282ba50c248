package clientfile

import (
	"os"
	"path/filepath"
	"testing"

	"millrace/broker/config"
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
		_, _, _ = config.Load(config.Inputs{File: path})
		_, _ = Load(path)
	})
}
