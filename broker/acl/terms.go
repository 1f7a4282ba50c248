package acl

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Kind is a type of resource.
type Kind int8

// The kinds. AnyKind is for filters.
const (
	AnyKind Kind = iota + 1
	Topic
	Group
	Cluster
	TransactionalID
	DelegationToken
	User
)

// Pattern says which resources an entry's name stands for.
type Pattern int8

// The patterns. AnyPattern and Match are for filters: Match finds the entries that bear on a name.
const (
	AnyPattern Pattern = iota + 1
	Match
	Literal
	Prefixed
)

// Permission is what an entry says of its operation.
type Permission int8

// The permissions. AnyPermission is for filters.
const (
	AnyPermission Permission = iota + 1
	Deny
	Allow
)

// Operation is something that is done to a resource.
type Operation int8

// The operations. AnyOperation is for filters.
const (
	AnyOperation Operation = iota + 1
	All
	Read
	Write
	Create
	Delete
	Alter
	Describe
	ClusterAction
	DescribeConfigs
	AlterConfigs
	IdempotentWrite
	CreateTokens
	DescribeTokens
	TwoPhaseCommit
)

var (
	kindNames       = []string{"any", "topic", "group", "cluster", "transactional-id", "delegation-token", "user"}
	patternNames    = []string{"any", "match", "literal", "prefixed"}
	permissionNames = []string{"any", "deny", "allow"}
	operationNames  = []string{
		"any", "all", "read", "write", "create", "delete", "alter", "describe", "cluster-action",
		"describe-configs", "alter-configs", "idempotent-write", "create-tokens", "describe-tokens", "two-phase-commit",
	}
)

func spell[T ~int8](names []string, term T) string {
	if term < 1 || int(term) > len(names) {
		return strconv.Itoa(int(term))
	}
	return names[term-1]
}

func (k Kind) String() string       { return spell(kindNames, k) }
func (p Pattern) String() string    { return spell(patternNames, p) }
func (p Permission) String() string { return spell(permissionNames, p) }
func (o Operation) String() string  { return spell(operationNames, o) }

// ParseOperation also takes Kafka's spellings, such as DescribeConfigs and DESCRIBE_CONFIGS.
func ParseOperation(text string) (Operation, error) {
	bare, names := strings.NewReplacer("-", "", "_", ""), operationNames[All-1:]
	i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(bare.Replace(name), bare.Replace(text)) })
	if i < 0 {
		return 0, fmt.Errorf("unknown operation %q; use one of %s", text, strings.Join(names, ", "))
	}
	return All + Operation(i), nil
}

// Operations is a set of operations, as replies carry it.
type Operations int32

// Has reports whether the set holds an operation.
func (s Operations) Has(o Operation) bool { return s&(1<<o) != 0 }

// Operations are those that mean something for a kind of resource.
func (k Kind) Operations() Operations {
	const common = 1<<Describe | 1<<DescribeConfigs | 1<<AlterConfigs
	switch k {
	case Topic:
		return common | 1<<Read | 1<<Write | 1<<Create | 1<<Delete | 1<<Alter
	case Group:
		return common | 1<<Read | 1<<Delete
	case Cluster:
		return common | 1<<Create | 1<<Alter | 1<<ClusterAction | 1<<IdempotentWrite
	case TransactionalID:
		return 1<<Describe | 1<<Write | 1<<TwoPhaseCommit
	case User:
		return 1<<CreateTokens | 1<<DescribeTokens
	default:
		return 1 << Describe
	}
}
