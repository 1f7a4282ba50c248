package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
)

func CodeError(code int16, message *string) error {
	err := kerr.TypedErrorForCode(code)
	switch {
	case code == 0:
		return nil
	case message != nil && *message != "":
		return wordedError{fmt.Sprintf("%s (%s)", *message, err.Message), err}
	}
	return err
}

func unreachable(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial" || errors.Is(err, context.DeadlineExceeded)
}

// Cause drops the layers of a network error that repeat the address.
func Cause(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("timed out")
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Err
	}
	return err
}

// A MissingTopicError names a topic that the cluster does not have.
type MissingTopicError string

func (e MissingTopicError) Error() string {
	return fmt.Sprintf("topic %q does not exist; 'millrace topic list' shows those that do, and 'millrace topic create' makes one", string(e))
}

// TopicError words a broker's error about a topic. The broker's own message, if any, says the most.
func TopicError(topic string, err error, message string) error {
	code, ok := errors.AsType[*kerr.Error](err)
	switch {
	case !ok:
		return err
	case code == kerr.UnknownTopicOrPartition || code == kerr.UnknownTopicID:
		return MissingTopicError(topic)
	case message != "" && message != code.Error():
		return wordedError{fmt.Sprintf("%s (%s)", message, code.Message), code}
	case code == kerr.InvalidTopicException:
		return fmt.Errorf("%q is not a legal topic name; use up to 249 letters, digits, dots, underscores and hyphens (%s)", topic, code.Message)
	}
	return fmt.Errorf("topic %q: %w", topic, err)
}

const detailedExitFlag = "detailed-exit-code"

// An UnreachableError says that no broker could be reached, and has named the cure.
type UnreachableError struct{ error }

func (e UnreachableError) Unwrap() error { return e.error }

func Unreachablef(format string, args ...any) error {
	return UnreachableError{fmt.Errorf(format, args...)}
}

// A notFoundError names a group, a partition or a transactional id that the cluster does not have.
type notFoundError struct{ error }

func NotFoundf(format string, args ...any) error { return notFoundError{fmt.Errorf(format, args...)} }

// A wordedError replaces the text of a broker's error, whose code still decides the status.
type wordedError struct {
	text string
	code error
}

func (e wordedError) Error() string { return e.text }

func (e wordedError) Unwrap() error { return e.code }

var denials = []error{
	kerr.SaslAuthenticationFailed, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
	kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
}

func detailedStatus(err error) int {
	switch {
	case exit.Status(err) != exit.Failure:
		return exit.Status(err)
	case slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(err, denial) }):
		return exit.Denied
	case errors.As(err, new(UnreachableError)):
		return exit.Unreachable
	case errors.As(err, new(MissingTopicError)), errors.As(err, new(notFoundError)):
		return exit.NotFound
	}
	return exit.Failure
}

// Prepare gives a command that talks to a cluster the advice and the statuses that all such share.
func Prepare(command *cli.Command) {
	action := command.Action
	command.Flags = append(command.Flags, securityFlags()...)
	command.Flags = append(command.Flags,
		cmdline.SwitchFlag(detailedExitFlag, "exit with 4 if a broker is out of reach, 5 if what is named does not exist and 6 if access is denied, not with 1"))
	command.Action = func(c *cli.Context) error {
		err := action(c)
		// The first broker has answered by now, so this is an address that the cluster handed out.
		if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" && !errors.As(err, new(UnreachableError)) {
			err = Unreachablef("the cluster sends clients to a node that does not answer (%w); %s", failed, AdvertiseHint)
		}
		if err != nil && c.Bool(detailedExitFlag) {
			return exit.WithStatus(err, detailedStatus(err))
		}
		return err
	}
}

const AdvertiseHint = "check that the node is running, and that its --advertise is an address that this machine can reach"
