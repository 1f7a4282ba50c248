package localpath

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestURLsAreToldFromPaths(t *testing.T) {
	for _, url := range []string{
		"s3://bucket/key", "S3://b", " gs://b", "file:///mnt/b", "s3:/bucket", "git+ssh://h/p", "s3:https://h/b",
		"ada@host.example:/mnt", "sftp://ada:secret@host/p",
	} {
		if err := Check(url); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v", url, err)
		}
	}
	for _, path := range []string{"", ".", "data", "/mnt/s3://b", "./s3:/b", "at-06:30", "at-06:30/node1", "a/b://c", "é"} {
		if err := Check(path); err != nil {
			t.Errorf("%q gives %v", path, err)
		}
	}
}

func FuzzEveryPathCanBeNamed(f *testing.F) {
	f.Add("s3://bucket")
	f.Fuzz(func(t *testing.T, path string) {
		if Check("./"+path) != nil || Check(filepath.Join("/", path)) != nil {
			t.Errorf("%q is refused after a slash", path)
		}
	})
}
