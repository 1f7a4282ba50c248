package authn

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/text/encoding/unicode"
)

func TestEachLineOfASecretFileIsASecret(t *testing.T) {
	const old, next = "0123456789abcdef", "fedcba9876543210"
	wide := func(text string) string {
		encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		must(t, err)
		return encoded
	}
	for _, c := range []struct{ content, secrets, said string }{
		{old + "\n" + next, old + "," + next, ""},
		{"\n " + old + " \r\n\r\n" + next + "\r\n", old + "," + next, ""},
		{old + "\n# until the end of March\n", old + ",# until the end of March", "cannot have comments"},
		{old + "\n# old\n", "", "each line is a secret"},
		{wide(old + "\r\n" + next + "\r\n"), "", "save it as UTF-8"},
		{wide(old), wide(old), "byte for byte"},
	} {
		var said strings.Builder
		var got []byte
		secrets, err := WatchSecrets(fileOf(t, c.content), zerolog.New(&said))
		if err == nil {
			got = bytes.Join(secrets(), []byte(","))
		} else {
			fmt.Fprint(&said, err)
		}
		if string(got) != c.secrets || !strings.Contains(said.String(), c.said) || c.said == "" && said.Len() > 0 {
			t.Errorf("%q gives %q, and says %q", c.content, got, said.String())
		}
	}
}
