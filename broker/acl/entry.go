// Package acl is Apache Kafka's model of access control: entries that allow or deny an operation on a
// resource, the set of them that a cluster replicates, and an index that decides requests.
//
// It has no I/O, goroutines or clock. A Set and an Index never change, and are safe for concurrent use.
package acl

import (
	"cmp"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/auth"
	"millrace/protocol"
)

const (
	// Wildcard is the literal name of every resource, and the host of every client.
	Wildcard = "*"
	// Everyone is the principal of every client.
	Everyone auth.Principal = "User:*"
	// ClusterName names the one resource of its kind.
	ClusterName = "kafka-cluster"
	// MaxTextBytes bounds a name, a principal and a host.
	MaxTextBytes = 4096
)

// Entry is one ACL. The numbers that it is stored with are Kafka's on the wire.
type Entry struct {
	Kind       Kind           `json:"kind"`
	Pattern    Pattern        `json:"pattern"`
	Name       string         `json:"name"`
	Principal  auth.Principal `json:"principal"`
	Host       string         `json:"host"` // an IP address, a CIDR block or Wildcard
	Operation  Operation      `json:"operation"`
	Permission Permission     `json:"permission"`
}

// compare keeps the entries of one resource together.
func compare(a, b *Entry) int {
	if order := cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Pattern, b.Pattern), strings.Compare(a.Name, b.Name)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Principal, b.Principal), strings.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

func invalid(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRequest, format, args...)
}

// Check says why an entry cannot be stored.
func (e Entry) Check() error {
	for _, text := range []string{e.Name, string(e.Principal), e.Host} {
		if len(text) > MaxTextBytes || !utf8.ValidString(text) {
			return invalid("an ACL's name, principal and host must each be UTF-8 of at most %d bytes", MaxTextBytes)
		}
	}
	switch {
	case e.Kind < Topic || e.Kind > User:
		return invalid("an ACL cannot have the resource type %s", e.Kind)
	case e.Pattern != Literal && e.Pattern != Prefixed:
		return invalid("an ACL's pattern is literal or prefixed, not %s", e.Pattern)
	case e.Operation < All || e.Operation > TwoPhaseCommit:
		return invalid("an ACL cannot have the operation %s", e.Operation)
	case e.Permission != Allow && e.Permission != Deny:
		return invalid("an ACL's permission is allow or deny, not %s", e.Permission)
	case e.Kind == Cluster && e.Name != ClusterName:
		return invalid("the cluster's name in an ACL is %s", ClusterName)
	case e.Name == "":
		return invalid("an ACL's resource needs a name, or * for all")
	case !strings.Contains(string(e.Principal), ":"):
		return invalid("principal %q has no type; write it as in User:alice", e.Principal)
	case e.Host == "":
		return invalid("an ACL needs a host, or * for all")
	}
	if _, err := netip.ParsePrefix(e.Host); err != nil && strings.Contains(e.Host, "/") {
		return invalid("host %q is not a CIDR block such as 192.0.2.0/24", e.Host)
	}
	return nil
}

// Filter selects entries. A nil text, and each type's Any, match all.
type Filter struct {
	Kind            Kind
	Pattern         Pattern
	Name            *string
	Principal, Host *string
	Operation       Operation
	Permission      Permission
}

// Check refuses a filter with an unknown resource type, pattern, operation or permission.
func (f Filter) Check() error {
	if f.Kind < AnyKind || f.Kind > User || f.Pattern < AnyPattern || f.Pattern > Prefixed ||
		f.Operation < AnyOperation || f.Operation > TwoPhaseCommit || f.Permission < AnyPermission || f.Permission > Allow {
		return invalid("the filter has an unknown element: resource type %s, pattern %s, operation %s, permission %s",
			f.Kind, f.Pattern, f.Operation, f.Permission)
	}
	return nil
}

// Matches reports whether the filter selects an entry. Wildcards are compared as plain text, except in the resource's
// name when the pattern is Match.
func (f Filter) Matches(e Entry) bool {
	is := func(wanted *string, text string) bool { return wanted == nil || *wanted == text }
	named := is(f.Name, e.Name) && (f.Pattern == AnyPattern || f.Pattern == Match || f.Pattern == e.Pattern)
	if f.Pattern == Match && f.Name != nil {
		named = e.covers(*f.Name)
	}
	return named && is(f.Principal, string(e.Principal)) && is(f.Host, e.Host) &&
		(f.Kind == AnyKind || f.Kind == e.Kind) &&
		(f.Operation == AnyOperation || f.Operation == e.Operation) &&
		(f.Permission == AnyPermission || f.Permission == e.Permission)
}

func (e Entry) covers(name string) bool {
	if e.Pattern == Prefixed {
		return strings.HasPrefix(name, e.Name)
	}
	return e.Name == name || e.Name == Wildcard
}
