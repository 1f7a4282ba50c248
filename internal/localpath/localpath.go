// Package localpath keeps a URL from being taken for a relative path. Otherwise s3://bucket would
// become a local directory named "s3:", and its user would believe the data to be elsewhere.
package localpath

import (
	"fmt"
	"regexp"
)

// remote also matches scp's HOST:/PATH, and a URL that filepath.Clean has left with one slash.
var remote = regexp.MustCompile(`^\s*[A-Za-z][A-Za-z0-9+._@:-]*:/`)

// Check refuses a URL. A local path that looks like one can be written with ./ in front.
func Check(path string) error {
	// Only the scheme is quoted, since the rest may hold a password.
	if scheme := remote.FindString(path); scheme != "" {
		return fmt.Errorf("%q begins a URL, and only directories on this machine are served; "+
			"give a path, with ./ in front if it does begin so", scheme)
	}
	return nil
}
