package quota

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/protocol"
)

// The types of an entity's parts, as Kafka names them.
const (
	UserType   = "user"
	ClientType = "client-id"
	ipType     = "ip"
)

const maxNameBytes = 1024

// Name is a user, a client id or the default of either. It is zero where an entity has no such part.
type Name struct {
	Text    string `json:"name,omitempty"`
	Default bool   `json:"default,omitempty"`
}

// NameOf reads a name as the protocol has it, where null is the default.
func NameOf(text *string) Name {
	if text == nil {
		return Name{Default: true}
	}
	return Name{Text: *text}
}

// Given reports whether the entity has this part.
func (n Name) Given() bool { return n != Name{} }

func (n Name) rank() int {
	switch {
	case n.Default:
		return 1
	case n.Given():
		return 0
	}
	return 2
}

// Entity is whom a quota is for.
type Entity struct {
	User   Name `json:"user,omitzero"`
	Client Name `json:"client,omitzero"`
}

// levels is the number of places in Kafka's order of precedence.
const levels = 8

// level is the entity's place in that order: a named part comes before the default, the default before
// none, and the user counts for more than the client id.
func (e Entity) level() int { return 3*e.User.rank() + e.Client.rank() }

// at returns the entity of the given level that would cover a client.
func at(level int, c Client) Entity {
	name := func(rank int, text string) Name { return [...]Name{{Text: text}, {Default: true}, {}}[rank] }
	return Entity{name(level/3, c.User), name(level%3, c.ID)}
}

// Compare orders entities by precedence, and then by name.
func (e Entity) Compare(other Entity) int {
	return cmp.Or(cmp.Compare(e.level(), other.level()), cmp.Compare(e.User.Text, other.User.Text),
		cmp.Compare(e.Client.Text, other.Client.Text))
}

// Part is one half of an entity, as the protocol has it.
type Part struct {
	Type string
	Name *string // nil for the default
}

// Parts is the reverse of EntityOf.
func (e Entity) Parts() (parts []Part) {
	add := func(kind string, n Name) {
		if n.Default {
			parts = append(parts, Part{kind, nil})
		} else if n.Given() {
			parts = append(parts, Part{kind, &n.Text})
		}
	}
	add(UserType, e.User)
	add(ClientType, e.Client)
	return parts
}

func (e Entity) String() string {
	var words []string
	for _, p := range e.Parts() {
		if p.Name == nil {
			words = append(words, "the default "+p.Type)
		} else {
			words = append(words, fmt.Sprintf("%s %q", p.Type, *p.Name))
		}
	}
	return strings.Join(words, " with ")
}

func invalid(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRequest, format, args...)
}

// EntityOf checks the parts that a request gives.
func EntityOf(parts []Part) (e Entity, _ error) {
	for _, p := range parts {
		name := &e.User
		switch p.Type {
		case UserType:
		case ClientType:
			name = &e.Client
		case ipType:
			return Entity{}, invalid("Millrace does not enforce quotas for an ip; only a user or a client-id can have one")
		default:
			return Entity{}, invalid("unknown entity type %.100q; a quota is for a user, a client-id or both", p.Type)
		}
		if name.Given() {
			return Entity{}, invalid("the entity has two parts of type %s", p.Type)
		}
		*name = NameOf(p.Name)
		if !name.Given() {
			return Entity{}, invalid("the name of the %s is empty", p.Type)
		}
	}
	return e, e.check()
}

func (e Entity) check() error {
	if e == (Entity{}) {
		return invalid("a quota needs a user, a client-id or both")
	}
	for _, n := range []Name{e.User, e.Client} {
		if len(n.Text) > maxNameBytes || !utf8.ValidString(n.Text) || n.Default && n.Text != "" {
			return invalid("%.100q cannot have a quota: a name is at most %d bytes of UTF-8", n.Text, maxNameBytes)
		}
	}
	return nil
}
