package authn

import (
	"encoding/asn1"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// keywords are the attributes that Java writes by name, so that ACLs carry over from Kafka.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
}

// attributeSET is one part of a distinguished name. The suffix SET tells encoding/asn1 its type.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// distinguishedName writes a certificate's subject as RFC 2253 has it.
func distinguishedName(subject []byte) (string, error) {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(subject, &sets); err != nil {
		return "", fmt.Errorf("cannot read the certificate's subject: %w", err)
	}
	var parts []string
	for _, set := range slices.Backward(sets) {
		var attributes []string
		for _, a := range set {
			name, known := keywords[a.Type.String()]
			if !known {
				name = a.Type.String()
			}
			var text string
			if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err == nil && known {
				attributes = append(attributes, name+"="+escapeValue(text))
			} else {
				attributes = append(attributes, fmt.Sprintf("%s=#%x", name, a.Value.FullBytes))
			}
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ","), nil
}

func escapeValue(value string) string {
	first, end := len(value)-len(strings.TrimLeft(value, " \r")), len(strings.TrimRight(value, " \r"))
	var out strings.Builder
	for i, r := range value {
		switch {
		case r == 0:
			out.WriteString(`\00`)
			continue
		case i < first || i >= end || strings.ContainsRune(`,=+<>#;"\`, r):
			out.WriteByte('\\')
		}
		out.WriteRune(r)
	}
	return out.String()
}

// rule is one of ssl.principal.mapping.rules. DEFAULT has no pattern.
type rule struct {
	pattern     *regexp.Regexp
	replacement string
	letters     string // L or U
}

var (
	ruleSyntax = regexp.MustCompile(`^\s*(?:DEFAULT|(RULE):((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)
	// In Java's replacements, $1x is the first group and an x, and a backslash quotes.
	javaReference = regexp.MustCompile(`\\.|\$\d`)
)

func parseRules(text string) (rules []rule, err error) {
	for strings.TrimSpace(text) != "" {
		match := ruleSyntax.FindStringSubmatch(text)
		if match == nil {
			return nil, fmt.Errorf("expected RULE:PATTERN/REPLACEMENT/ or DEFAULT at %.60q", text)
		}
		r := rule{letters: match[4]}
		if match[1] != "" {
			if r.pattern, err = regexp.Compile("^(?:" + match[2] + ")$"); err != nil {
				return nil, fmt.Errorf("%w; patterns have RE2's syntax", err)
			}
		}
		r.replacement = javaReference.ReplaceAllStringFunc(match[3], func(found string) string {
			if found[0] == '$' {
				return "${" + found[1:] + "}"
			}
			return strings.ReplaceAll(found[1:], "$", "$$")
		})
		rules, text = append(rules, r), text[len(match[0]):]
	}
	if rules == nil {
		rules = []rule{{}}
	}
	return rules, nil
}

func applyRules(rules []rule, name string) (string, error) {
	for _, r := range rules {
		if r.pattern == nil {
			return name, nil
		}
		if !r.pattern.MatchString(name) {
			continue
		}
		name = r.pattern.ReplaceAllString(name, r.replacement)
		switch r.letters {
		case "L":
			name = strings.ToLower(name)
		case "U":
			name = strings.ToUpper(name)
		}
		return name, nil
	}
	return "", fmt.Errorf("none of ssl.principal.mapping.rules matches %.200q", name)
}
