package acl

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"millrace/broker/auth"
)

// Policy holds the authorizer's settings.
type Policy struct {
	SuperUsers   []auth.Principal // may do everything, whatever denies it
	AllowIfNoACL bool             // everyone may use a resource that no entry covers
}

// Index authorizes requests without allocating. The work is a hash look-up, a binary search of the prefixes, and
// two more searches for each pattern that covers the name.
type Index struct {
	supers       map[auth.Principal]bool
	allowIfNoACL bool
	kinds        [User + 1]resources
	writers      map[auth.Principal][]*Entry // what allows writing to topics
}

// resources are the entries of one kind.
type resources struct {
	literal  map[string]rules
	wildcard rules
	prefixes []string // in order
	prefixed []prefix // in the same order
}

type prefix struct {
	rules
	parent int // the longest other prefix with which this one starts, or -1
}

// rules are the entries of one pattern, in the order of their principals. A map for each pattern would take several times the
// memory, and every garbage collection would have to scan it.
type rules []hosts

// hosts are the entries of one pattern and principal.
type hosts struct {
	principal auth.Principal
	all       decision
	addresses map[string]decision
	blocks    []block
}

type block struct {
	netip.Prefix
	decision
}

type decision struct{ allowed, denied Operations }

func (v *decision) add(other decision) { v.allowed |= other.allowed; v.denied |= other.denied }

// decisionOf returns the operations that an entry allows or denies. As in Kafka, allowing some implies allowing
// Describe.
func decisionOf(e *Entry) decision {
	operations := Operations(1 << e.Operation)
	if e.Operation == All {
		operations = -1
	}
	if e.Permission == Deny {
		return decision{denied: operations}
	}
	if operations&(1<<Read|1<<Write|1<<Delete|1<<Alter) != 0 {
		operations |= 1 << Describe
	}
	if operations.Has(AlterConfigs) {
		operations |= 1 << DescribeConfigs
	}
	return decision{allowed: operations}
}

// NewIndex builds the index of a set, in linear time.
func NewIndex(set *Set, policy Policy) *Index {
	x := &Index{supers: map[auth.Principal]bool{}, allowIfNoACL: policy.AllowIfNoACL, writers: map[auth.Principal][]*Entry{}}
	for _, p := range policy.SuperUsers {
		x.supers[p] = true
	}
	for _, e := range set.list() {
		x.kinds[e.Kind].add(e)
		if e.Kind == Topic && decisionOf(e).allowed.Has(Write) {
			x.writers[e.Principal] = append(x.writers[e.Principal], e)
		}
	}
	return x
}

// add takes entries in sorted order.
func (r *resources) add(e *Entry) {
	if e.Pattern == Prefixed {
		if last := len(r.prefixes) - 1; last < 0 || r.prefixes[last] != e.Name {
			r.prefixed = append(r.prefixed, prefix{parent: r.longest(last, e.Name)})
			r.prefixes = append(r.prefixes, e.Name)
		}
		last := &r.prefixed[len(r.prefixed)-1]
		last.rules = last.with(e)
		return
	}
	if r.literal == nil {
		r.literal = map[string]rules{}
	}
	r.literal[e.Name] = r.literal[e.Name].with(e)
	r.wildcard = r.literal[Wildcard]
}

// longest finds a name's longest prefix, given the last that sorts no later than the name. Whatever
// sorts between a prefix and the name starts with that prefix, so it is among that one's parents.
func (r *resources) longest(i int, name string) int {
	for i >= 0 && !strings.HasPrefix(name, r.prefixes[i]) {
		i = r.prefixed[i].parent
	}
	return i
}

func (r rules) with(e *Entry) rules {
	if len(r) == 0 || r[len(r)-1].principal != e.Principal {
		r = append(r, hosts{principal: e.Principal})
	}
	r[len(r)-1].add(e)
	return r
}

func (h *hosts) add(e *Entry) {
	v, host := decisionOf(e), e.Host
	if host == Wildcard {
		h.all.add(v)
		return
	}
	if network, err := netip.ParsePrefix(host); err == nil {
		h.blocks = append(h.blocks, block{network, v})
		return
	}
	if address, err := netip.ParseAddr(host); err == nil {
		host = address.Unmap().String() // Java writes ::1 as 0:0:0:0:0:0:0:1
	}
	if h.addresses == nil {
		h.addresses = map[string]decision{}
	}
	v.add(h.addresses[host])
	h.addresses[host] = v
}

func (r rules) evaluate(who auth.Identity, v *decision) {
	for _, principal := range [...]auth.Principal{who.Principal, Everyone} {
		i, found := slices.BinarySearchFunc(r, principal, func(h hosts, p auth.Principal) int { return cmp.Compare(h.principal, p) })
		if found {
			r[i].evaluate(who.Host, v)
		}
	}
}

func (h *hosts) evaluate(host string, v *decision) {
	v.add(h.all)
	v.add(h.addresses[host])
	if len(h.blocks) == 0 {
		return
	}
	address, _ := netip.ParseAddr(host) // no block contains the zero address
	for _, b := range h.blocks {
		if b.Contains(address) {
			v.add(b.decision)
		}
	}
}

// evaluate combines the entries that apply to a name. If exact is false, it takes those that apply to every name with
// that prefix. Covered says whether any entry, for any principal, applies.
func (r *resources) evaluate(who auth.Identity, name string, exact bool) (v decision, covered bool) {
	var literal rules
	if exact {
		literal = r.literal[name]
	}
	literal.evaluate(who, &v)
	r.wildcard.evaluate(who, &v)
	i, found := slices.BinarySearch(r.prefixes, name)
	if !found {
		i = r.longest(i-1, name)
	}
	covered = literal != nil || r.wildcard != nil || i >= 0
	for ; i >= 0; i = r.prefixed[i].parent {
		r.prefixed[i].evaluate(who, &v)
	}
	return v, covered
}

// IsSuper reports whether the principal is a super user.
func (x *Index) IsSuper(p auth.Principal) bool { return x.supers[p] }

// Operations is all that a client may do to a resource.
func (x *Index) Operations(who auth.Identity, kind Kind, name string) Operations {
	if x.supers[who.Principal] {
		return -1
	}
	if kind < Topic || kind > User {
		return 0
	}
	v, covered := x.kinds[kind].evaluate(who, name, true)
	if !covered && x.allowIfNoACL {
		return -1
	}
	return v.allowed &^ v.denied
}

// WritesSomeTopic reports whether there is any name of a topic to which a client may write.
func (x *Index) WritesSomeTopic(who auth.Identity) bool {
	topics := &x.kinds[Topic]
	if x.supers[who.Principal] || x.allowIfNoACL && topics.wildcard == nil {
		return true
	}
	takesEffect := func(e *Entry) bool {
		name, exact := e.Name, e.Pattern == Literal
		if exact && name == Wildcard {
			name, exact = "", false
		}
		v, _ := topics.evaluate(who, name, exact)
		return (v.allowed &^ v.denied).Has(Write)
	}
	return slices.ContainsFunc(x.writers[who.Principal], takesEffect) || slices.ContainsFunc(x.writers[Everyone], takesEffect)
}
