package authn

import (
	"maps"
	"strings"
	"testing"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
)

func utf16Of(t testing.TB, text string, bom unicode.BOMPolicy) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(text)
	must(t, err)
	return encoded
}

func TestUsersFilesAsPeopleSaveThem(t *testing.T) {
	const plain = "admin=one\nzoë=twö\n"
	both := map[string]string{"admin": "one", "zoë": "twö"}
	for text, want := range map[string]map[string]string{
		plain:                                both,
		utf16Of(t, plain, unicode.UseBOM):    both,
		"\ufeffadmin=one\r\n\ufeffzoë=twö":   both,
		" admin = one \t\r\rzoë\t=twö\u00a0": both,
		"# caf\xe9 \\\n! a=b\n" + plain:      both,
		plain + "admin=one\n":                both,
		`bob=p#1 =:!"'`:                      {"bob": `p#1 =:!"'`},
		`bob=p\\q \#\=\\`:                    {"bob": `p\q #=\`},
		`bob=a\u00a0b`:                       {"bob": "a\u00a0b"},
		`bob==\u00e9\uD83D\uDE00`:            {"bob": "=é😀"},
		`User\:b\ o\=b=\u0022pw"`:            {"User:b o=b": `"pw"`},
	} {
		if got, err := parseUsers([]byte(text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
}

func TestAnAmbiguousUsersLineIsRefusedWithoutItsText(t *testing.T) {
	for line, want := range map[string]string{
		"User:bob=hunter":         "line 2 begins with User:",
		"svc:bob=hunter":          "line 2 has a colon or a space",
		"export bob=hunter":       "line 2 has a colon or a space",
		"bob:hunter":              "line 2 is not NAME=PASSWORD",
		"correct hunter battery":  "line 2 is not NAME=PASSWORD",
		"hunter=":                 "line 2 is not NAME=PASSWORD",
		`bob=hunter\q`:            "line 2 has a backslash",
		`bob=hunter\new`:          "line 2 has a backslash",
		"bob=hunter\\\ncarol=pw":  "line 2 has a backslash",
		`CORP\bob=hunter`:         "line 2 has a backslash",
		`bob=hunter\uD83D`:        "line 2 has half of a",
		`bob=hunter\ `:            "line 2 has a name or password that begins or ends with a space",
		"bob=hunter # billing":    "line 2 may end in a comment",
		"bob= # hunter":           "line 2 may end in a comment",
		";bob=hunter":             "line 2 looks like a comment",
		`user_bob="hunter";`:      "line 2 has quotes",
		"bob=${hunter}":           "line 2 has a password like",
		"bob=hunter\xe9":          "line 2 is not UTF-8",
		"bob=hunter\ufeffcarol=p": "line 2 has a byte order mark",
		"bob=hunte\u0301r":        "line 2 has an accent",
		"bob=hunter\u00a02":       "line 2 has a no-break",
		"Bob\u202fSmith=hunter":   "line 2 has a no-break",
		"\u200bbob=hunter":        "line 2 has a no-break or zero-width space",
		"admin=hunter":            "lines 1 and 2 give one user two passwords",
		"b\x01b=hunter":           "line 2 has a bad name",

		utf16Of(t, "bob=hunter", unicode.IgnoreBOM): "line 2 is not UTF-8",
	} {
		_, err := parseUsers([]byte("admin=pw\n" + line))
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q gives %v, want %s", line, err, want)
		}
	}
}

func TestJoinedSecretFilesLeaveNoByteOrderMarkInASecret(t *testing.T) {
	const old, next = "0123456789abcdef", "fedcba9876543210"
	secrets, err := parseSecrets([][]byte{[]byte("\ufeff" + old + "\r\n\ufeff" + next + "\r\n")})
	if err != nil || len(secrets) != 2 || string(secrets[0]) != old || string(secrets[1]) != next {
		t.Errorf("got %q, %v", secrets, err)
	}
}

// FuzzUsers checks that a line that is taken means what it does in .properties syntax.
func FuzzUsers(f *testing.F) {
	f.Add(`a\:b = p\\q\u0041#`)
	f.Add("User:bob=pw")
	f.Fuzz(func(t *testing.T, line string) {
		got, err := parseUsers([]byte(line))
		notASCII := func(r rune) bool { return r > '~' || r < ' ' }
		if err != nil || strings.ContainsFunc(line, notASCII) || strings.Contains(strings.ToLower(line), `\ud`) {
			return // the library knows no byte order marks and no surrogate pairs
		}
		loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
		parsed, err := loader.LoadBytes([]byte(line))
		must(t, err)
		want := map[string]string{}
		for name, password := range parsed.Map() {
			want[name] = strings.TrimSpace(password)
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
