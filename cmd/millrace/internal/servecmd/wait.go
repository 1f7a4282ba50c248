package servecmd

import (
	"bytes"
	"errors"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

const configPoll = 10 * time.Millisecond

func waitFlag() cli.Flag {
	return &cli.BoolFlag{Name: "wait-for-config", Usage: "wait until the --config file exists and ends with a newline"}
}

// awaitConfig implements --wait-for-config, for a container that learns its published port only once it runs. It waits
// for a final newline because the file is created empty and then written. It returns false on a signal.
func awaitConfig(c *cli.Context, stop <-chan os.Signal) (bool, error) {
	if !c.Bool("wait-for-config") {
		return true, nil
	}
	path := c.String("config")
	if path == "" {
		return false, exit.Usagef("--wait-for-config needs a file to wait for; name it with --config")
	}
	for first := true; ; first = false {
		content, err := os.ReadFile(path)
		// config.Load reports any other error. In UTF-16LE, a NUL byte follows the newline.
		if err != nil && !errors.Is(err, os.ErrNotExist) || bytes.HasSuffix(bytes.TrimSuffix(content, []byte{0}), []byte("\n")) {
			return true, nil
		}
		if first {
			output.Notef("waiting until %s exists and ends with a newline", path)
		}
		select {
		case <-stop:
			return false, nil
		case <-time.After(configPoll):
		}
	}
}
