package acl

import (
	"net/netip"
	"slices"
	"strings"

	"millrace/broker/auth"
)

// Policy is what decides besides the entries.
type Policy struct {
	SuperUsers []auth.Principal // may do everything, whatever denies it
	OpenUnless bool             // everyone may use a resource unless some entry covers it
}

// Index decides without allocating. The work is a hash look-up, a binary search of the prefixes, and
// two more look-ups for each pattern that covers the name.
type Index struct {
	supers  map[auth.Principal]bool
	open    bool
	kinds   [User + 1]resources
	writers map[auth.Principal][]*Entry // what allows writing to topics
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

// rules are the entries of one pattern.
type rules map[auth.Principal]*hosts

type hosts struct {
	all       verdict
	addresses map[string]verdict
	blocks    []block
}

type block struct {
	netip.Prefix
	verdict
}

type verdict struct{ allowed, denied Operations }

func (v *verdict) add(other verdict) { v.allowed |= other.allowed; v.denied |= other.denied }

// verdictOf spells out what an entry implies. Only a permission implies anything.
func verdictOf(e *Entry) verdict {
	operations := Operations(1 << e.Operation)
	if e.Operation == All {
		operations = -1
	}
	if e.Permission == Deny {
		return verdict{denied: operations}
	}
	if operations&(1<<Read|1<<Write|1<<Delete|1<<Alter) != 0 {
		operations |= 1 << Describe
	}
	if operations.Has(AlterConfigs) {
		operations |= 1 << DescribeConfigs
	}
	return verdict{allowed: operations}
}

// NewIndex takes time in proportion to the set.
func NewIndex(set *Set, policy Policy) *Index {
	x := &Index{supers: map[auth.Principal]bool{}, open: policy.OpenUnless, writers: map[auth.Principal][]*Entry{}}
	for _, p := range policy.SuperUsers {
		x.supers[p] = true
	}
	for _, e := range set.list() {
		x.kinds[e.Kind].rulesFor(e).add(e)
		if e.Kind == Topic && verdictOf(e).allowed.Has(Write) {
			x.writers[e.Principal] = append(x.writers[e.Principal], e)
		}
	}
	return x
}

// rulesFor must be given entries in order.
func (r *resources) rulesFor(e *Entry) rules {
	if e.Pattern == Prefixed {
		if last := len(r.prefixes) - 1; last < 0 || r.prefixes[last] != e.Name {
			r.prefixed = append(r.prefixed, prefix{rules{}, r.longest(last, e.Name)})
			r.prefixes = append(r.prefixes, e.Name)
		}
		return r.prefixed[len(r.prefixed)-1].rules
	}
	if r.literal == nil {
		r.literal = map[string]rules{}
	}
	if r.literal[e.Name] == nil {
		r.literal[e.Name] = rules{}
	}
	r.wildcard = r.literal[Wildcard]
	return r.literal[e.Name]
}

// longest finds a name's longest prefix, given the last that sorts no later than the name. Whatever
// sorts between a prefix and the name starts with that prefix, so it is among that one's parents.
func (r *resources) longest(i int, name string) int {
	for i >= 0 && !strings.HasPrefix(name, r.prefixes[i]) {
		i = r.prefixed[i].parent
	}
	return i
}

func (r rules) add(e *Entry) {
	h := r[e.Principal]
	if h == nil {
		h = new(hosts)
		r[e.Principal] = h
	}
	v, host := verdictOf(e), e.Host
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
		h.addresses = map[string]verdict{}
	}
	v.add(h.addresses[host])
	h.addresses[host] = v
}

func (r rules) judge(who auth.Identity, v *verdict) {
	if r != nil {
		r[who.Principal].judge(who.Host, v)
		r[Everyone].judge(who.Host, v)
	}
}

func (h *hosts) judge(host string, v *verdict) {
	if h == nil {
		return
	}
	v.add(h.all)
	v.add(h.addresses[host])
	if len(h.blocks) == 0 {
		return
	}
	address, _ := netip.ParseAddr(host) // no block contains the zero address
	for _, b := range h.blocks {
		if b.Contains(address) {
			v.add(b.verdict)
		}
	}
}

// judge gives what the entries say of a name, or without exact of all names that start with it.
func (r *resources) judge(who auth.Identity, name string, exact bool) (v verdict, covered bool) {
	var literal rules
	if exact {
		literal = r.literal[name]
	}
	literal.judge(who, &v)
	r.wildcard.judge(who, &v)
	i, found := slices.BinarySearch(r.prefixes, name)
	if !found {
		i = r.longest(i-1, name)
	}
	covered = literal != nil || r.wildcard != nil || i >= 0
	for ; i >= 0; i = r.prefixed[i].parent {
		r.prefixed[i].judge(who, &v)
	}
	return v, covered
}

// IsSuper reports whether no entry can bear on a principal.
func (x *Index) IsSuper(p auth.Principal) bool { return x.supers[p] }

// Operations is all that a client may do to a resource.
func (x *Index) Operations(who auth.Identity, kind Kind, name string) Operations {
	if x.supers[who.Principal] {
		return -1
	}
	if kind < Topic || kind > User {
		return 0
	}
	v, covered := x.kinds[kind].judge(who, name, true)
	if !covered && x.open {
		return -1
	}
	return v.allowed &^ v.denied
}

// WritesSomeTopic reports whether there is any name of a topic to which a client may write.
func (x *Index) WritesSomeTopic(who auth.Identity) bool {
	topics := &x.kinds[Topic]
	if x.supers[who.Principal] || x.open && topics.wildcard == nil {
		return true
	}
	stands := func(e *Entry) bool {
		name, exact := e.Name, e.Pattern == Literal
		if exact && name == Wildcard {
			name, exact = "", false
		}
		v, _ := topics.judge(who, name, exact)
		return (v.allowed &^ v.denied).Has(Write)
	}
	return slices.ContainsFunc(x.writers[who.Principal], stands) || slices.ContainsFunc(x.writers[Everyone], stands)
}
