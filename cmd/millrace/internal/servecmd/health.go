package servecmd

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/urfave/cli/v2"

	"millrace/broker/config"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

// maxReason bounds what is shown of an answer, which may come from some other program.
const maxReason = 512

// HealthCommand returns "millrace health".
func HealthCommand() *cli.Command {
	return &cli.Command{
		Name:  "health",
		Usage: "exit with 0 if a broker is ready, and otherwise say why not",
		Description: "It requests /readyz. Use it as the health check of an image that has no shell or curl.\n\n" + cmdline.Examples(
			"millrace health",
			"millrace health --http broker1.example.com:9644",
		),
		Flags: []cli.Flag{&cli.StringFlag{
			Name: "http", Usage: "ask the HTTP listener at `HOST:PORT`",
			Value: config.Default().HTTPListen, EnvVars: []string{"MILLRACE_HTTP_LISTENER", "KAFKA_HTTP_LISTENER"},
		}},
		Before: cmdline.NoArguments,
		Action: health,
	}
}

func health(c *cli.Context) error {
	host, port, err := net.SplitHostPort(strings.TrimSpace(c.String("http")))
	if err != nil || port == "" {
		return exit.Usagef("--http is %q; write the HOST:PORT of the broker's HTTP listener", c.String("http"))
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	target := url.URL{Scheme: "http", Host: net.JoinHostPort(host, port), Path: "/readyz"}
	request, err := http.NewRequestWithContext(c.Context, http.MethodGet, target.String(), nil)
	if err != nil {
		return exit.Usagef("--http is %q; write the HOST:PORT of the broker's HTTP listener", c.String("http"))
	}
	direct := http.Client{
		Timeout:       client.DialTimeout,
		Transport:     &http.Transport{}, // without the proxy that a container's environment often names
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := direct.Do(request)
	if err != nil {
		return fmt.Errorf("no broker answers HTTP at %s (%w); start one, or name its HTTP listener with --http", target.Host, client.Cause(err))
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		return output.Linef("ready")
	case http.StatusServiceUnavailable:
		reason, _ := io.ReadAll(io.LimitReader(response.Body, maxReason)) // the status is answer enough
		return fmt.Errorf("not ready: %s", cmp.Or(strings.TrimSpace(string(reason)), response.Status))
	}
	return fmt.Errorf("%s answers %s, as no broker does; name a broker's HTTP listener with --http", &target, response.Status)
}
