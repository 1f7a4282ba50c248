package acl

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"millrace/broker/auth"
)

// Summary is an entry in words. Scripts rely on its JSON: add fields, and never rename or remove one.
type Summary struct {
	Principal  string `json:"principal"`
	Permission string `json:"permission"`
	Operation  string `json:"operation"`
	Resource   string `json:"resource"`
	Name       string `json:"name"`
	Pattern    string `json:"pattern"`
	Host       string `json:"host"`
}

// Summarize spells out the distinct entries, in the order of their principals.
func Summarize(entries []Entry) []Summary {
	summaries := []Summary{}
	byPrincipal := func(a, b Entry) int { return cmp.Compare(a.Principal, b.Principal) }
	for _, e := range slices.SortedStableFunc(new(Set).With(entries).All(), byPrincipal) {
		summaries = append(summaries,
			Summary{string(e.Principal), e.Permission.String(), e.Operation.String(), e.Kind.String(), e.Name, e.Pattern.String(), e.Host})
	}
	return summaries
}

// Entry returns the entry that the words stand for, if it passes Check.
func (s Summary) Entry() (Entry, error) {
	e := Entry{
		Kind: Kind(slices.Index(kindNames, s.Resource) + 1), Pattern: Pattern(slices.Index(patternNames, s.Pattern) + 1), Name: s.Name,
		Principal: auth.Principal(s.Principal), Host: s.Host, Permission: Permission(slices.Index(permissionNames, s.Permission) + 1),
		Operation: Operation(slices.Index(operationNames, s.Operation) + 1),
	}
	return e, e.Check()
}

// Takes reports whether an entry with the operation means something for this kind of resource.
func (k Kind) Takes(o Operation) bool {
	deletesTopics := k == Cluster && o == Delete
	return o == All || deletesTopics || k.Operations().Has(o)
}

// CheckMatchable refuses an entry that a broker would store, as Kafka does, but that no request could match.
func (e Entry) CheckMatchable() error {
	_, notAddress := netip.ParseAddr(e.Host)
	all := e.Name == Wildcard && e.Pattern == Literal
	switch {
	case !strings.HasPrefix(string(e.Principal), "User:"):
		return fmt.Errorf("the principal is %q; write it as in User:alice", e.Principal)
	case notAddress != nil && e.Host != Wildcard && !strings.Contains(e.Host, "/"):
		return fmt.Errorf("the host is %q; give an IP address or a CIDR block, since names are not resolved", e.Host)
	case e.Kind == Topic && !all && strings.HasSuffix(e.Name, Wildcard):
		return fmt.Errorf("%q matches no topic; give * alone for all, or a prefix without it and make the ACL prefixed", e.Name)
	case e.Kind == User && !all && (!strings.HasPrefix(e.Name, "User:") || e.Name == string(Everyone)):
		return fmt.Errorf("%q matches no user; write it as in User:bob, or give * alone for all", e.Name)
	case !e.Kind.Takes(e.Operation):
		return fmt.Errorf("a %s has no operation %s", e.Kind, e.Operation)
	}
	return nil
}
