package access

import (
	"strings"
	"testing"

	"millrace/broker/config"
	"millrace/broker/metadata"
)

func TestUnprotectedPortsAreNamed(t *testing.T) {
	const acls = "authorizer.class.name=standard "
	for settings, want := range map[string]string{
		"":                    "",
		"http.listener=:9644": "http.console.enable",
		"http.listener=192.0.2.1:9644 listeners=198.51.100.1:9092": "http.console.enable",
		"http.listener=192.0.2.1:9644 listeners=192.0.2.1:9092":    "",
		"http.listener=:9644 listeners=0.0.0.0:9092":               "",
		"http.listener=:9644 http.console.enable=false":            "",
		"http.listener=:9644 http.console.enable=TRUE":             "",
		acls + "http.listener=:9644":                               "",
		"peer.listener=192.0.2.1:9093":                             "",
		acls + "peer.listener=192.0.2.1:9093":                      "peer.secret.file",
		acls + "peer.listener=localhost:9093":                      "",
		acls + "peer.listener=192.0.2.1:9093 peer.secret.file=s":   "",

		acls + "peer.listener=192.0.2.1:9093 peer.secret.file=s peer.secret.mode=use": "no ACL holds",
	} {
		c, _, err := config.Load(config.Inputs{Set: strings.Fields(settings)})
		if err != nil {
			t.Fatalf("%s: %v", settings, err)
		}
		if got := strings.Join(UnprotectedPorts(&c), "\n"); (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", settings, got, want)
		}
		wantOff := want == "http.console.enable" || strings.HasSuffix(settings, "enable=false")
		if off := Monitoring(&c).Console == "false"; off != wantOff {
			t.Errorf("%s: the console is off: %t", settings, off)
		}
	}
}

func TestOnlyALoginOrLoopbackLetsTheConsoleManageByDefault(t *testing.T) {
	const open = "http.listener=:9644 listeners=0.0.0.0:9092 "
	for settings, want := range map[string]string{
		"":                                      "manage auto",
		"http.allowed.hosts=proxy.test":         "write auto",
		open:                                    "write auto",
		open + "authorizer.class.name=standard": "write auto",
		open + "http.console.mode=manage":       "manage auto",
		"http.console.mode=read-only":           "read-only false",

		"http.listener=:9644 listeners=SASL_PLAINTEXT://:9092 sasl.enabled.mechanisms=PLAIN": "manage auto",
	} {
		c, _, err := config.Load(config.Inputs{Set: strings.Fields(settings)})
		must(t, err)
		if m := Monitoring(&c); m.ConsoleMode+" "+m.Records != want || m.Registry != m.Records {
			t.Errorf("%s: got %+v, want %s", settings, m, want)
		}
	}
}

func TestUsersMayComeBeforeTheirListener(t *testing.T) {
	settings, users := config.Default(), map[string]metadata.User{"ada": {}}
	must(t, CheckProtection(&settings, &metadata.State{Users: users}, false))
	held := map[string]*metadata.Topic{"t": {Settings: map[string]string{config.CleanupHold: "true"}}}
	must(t, CheckProtection(&settings, &metadata.State{Users: users, Topics: held}, true))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
