package config

import (
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEscapesAreReadAsJavaReadsThem(t *testing.T) {
	t.Parallel()
	for written, want := range map[string]string{
		`\uD83D\uDE00`: "😀", `\u00e9\ud83d\ude00\u0041`: "é😀A", `\\uD83D`: `\uD83D`, `a\tb\=\\`: "a\tb=\\", `a\`: "a", "a\\\n": "a",
		"a\\\n  #b": "a#b", "a\\\\\n": `a\`,
	} {
		var found Problems
		got := readFile(writeFile(t, "name=first\nname="+written), &found)
		if len(found) > 0 || len(got) != 1 || got[0].Value != want {
			t.Errorf("%s gives %q, %v; want %q", written, got, found, want)
		}
	}
}

func TestWhatWouldBeMisreadIsRefusedByName(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{
		"\nlog.dirs=/caf\xe9":                        `line 2: the value of "log.dirs" is not UTF-8`,
		"\ufefflog.dirs=/caf\xe9":                    `"log.dirs" is not UTF-8`,
		`broker.rack=\uD83D`:                         `"broker.rack" has a \u`,
		"n\x00o\x00d\x00e\x00":                       "UTF-16",
		"# last line\ufeffnum.partitions=2":          "joined",
		"log.dirs=/data # main disk":                 "comment",
		`log.dirs=D:\data`:                           "backslash",
		"log.dirs=/data\\\nlog.retention.hours=-1":   "would make log.retention.hours",
		"broker.rack= # none":                        "comment",
		"super.users=User:a\u00a0b":                  "no-break",
		"log.dirs=/a;/b":                             "commas",
		"log.dirs=~/data":                            "home directory",
		`broker.rack="east"`:                         "quotes",
		"audit.log.file=“a.log”":                     "quotes",
		"controller.listener.names=A;B":              "commas",
		"sasl.oauthbearer.expected.audience=a,":      "empty aud",
		"advertised.listeners=PLAINTEXT://0.0.0.0:1": "cannot connect",
	} {
		if _, _, err := Load(Inputs{File: writeFile(t, content)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

func TestAdvertisedListenersAsKafkaTakesThem(t *testing.T) {
	t.Parallel()
	const withController = "listeners=PLAINTEXT://:1,CONTROLLER://:3\ncontroller.listener.names=CONTROLLER\n"
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	for content, want := range map[string]string{
		withController + "advertised.listeners=PLAINTEXT://a:2,CONTROLLER://:3":        "a:2",
		withController + "advertised.listeners=CONTROLLER://0.0.0.0:3,PLAINTEXT://a:2": "a:2",
		"listeners=:1\nadvertised.listeners=PLAINTEXT://a:2,CONTROLLER://a:3":          "a:2",
		"listeners=:1\nadvertised.listeners=PLAINTEXT://:1":                            "",
		"listeners=:1\nadvertised.listeners=PLAINTEXT://:2":                            net.JoinHostPort(host, "2"),
	} {
		b, _ := mustLoad(t, Inputs{File: writeFile(t, content)})
		if p, err := b.Ports(); err != nil || len(p.Clients) != 1 || p.Clients[0].Advertised != want {
			t.Errorf("%q gives %+v, %v", content, p.Clients, err)
		}
	}
}

// shippedVariables gives the settings that a file in scripts puts in the environment.
func shippedVariables(t *testing.T, names ...string) (environment []string) {
	t.Helper()
	assignment := regexp.MustCompile(`(?m)^#.*|\b((?:MILLRACE|KAFKA)_\w+)(?:=|: )"?([^"\s]+)`)
	for _, name := range names {
		content, err := os.ReadFile("../../scripts/" + name)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range assignment.FindAllStringSubmatch(string(content), -1) {
			if match[1] != "" {
				environment = append(environment, match[1]+"="+match[2])
			}
		}
	}
	return environment
}

func TestShippedDefaultsAreTheWeakestSource(t *testing.T) {
	t.Parallel()
	image := shippedVariables(t, "Dockerfile")
	if b, _ := mustLoad(t, Inputs{Environment: image}); b.DataDir != "/var/lib/millrace" || b.Listen != ":9092" || b.HTTPListen != ":9644" {
		t.Errorf("the image alone has %s, %s and %s", b.DataDir, b.Listen, b.HTTPListen)
	}
	if b, _ := mustLoad(t, Inputs{Environment: shippedVariables(t, "millrace.service")}); b.DataDir != "/var/lib/millrace" {
		t.Errorf("the service alone has %s", b.DataDir)
	}
	const secured = "log.dir=/mine listeners=INTERNAL://:1 listener.security.protocol.map=INTERNAL:SASL_PLAINTEXT " +
		"advertised.listeners=INTERNAL://a:1 http.listener=127.0.0.1:2 peer.secret.file=s"
	for _, shipped := range [][]string{image, shippedVariables(t, "Dockerfile", "compose.yaml"), shippedVariables(t, "millrace.service")} {
		for source, inputs := range sources(t, secured) {
			inputs.Environment = append(inputs.Environment, shipped...)
			b, _ := mustLoad(t, inputs)
			p, err := b.Ports()
			if err != nil || b.DataDir != "/mine" || len(p.Clients) != 1 || !p.Clients[0].Authenticates() || p.HTTP.Address != "127.0.0.1:2" {
				t.Errorf("%v beat %s: %s, %s, %v", shipped, source, b.DataDir, b.Listen, err)
			}
		}
	}
}
