// Package auth says who a client is. Package authn establishes that, and package authz decides what the client may do.
package auth

import "context"

// Principal names a user as Kafka's ACLs do, such as "User:alice".
type Principal string

// Anonymous is the principal of a client that has not been asked who it is.
const Anonymous Principal = "User:ANONYMOUS"

// Identity is all that an ACL can tell about a client.
type Identity struct {
	Principal Principal `json:"principal"`
	Host      string    `json:"host"` // an IP address
}

type identityKey struct{}

// With marks the work under a context as done for a client.
func With(ctx context.Context, who Identity) context.Context {
	return context.WithValue(ctx, identityKey{}, who)
}

// From returns what With stored.
func From(ctx context.Context) (Identity, bool) {
	who, ok := ctx.Value(identityKey{}).(Identity)
	return who, ok
}

// ConsoleHeader marks an HTTP request as a call by the web console's script.
const ConsoleHeader = "Millrace-Console"

// SignOutPath is where the web console has a browser forget its password.
const SignOutPath = "/api/sign-out"
