package main

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/urfave/cli/v2"
)

// Scripts rely on these: add statuses, and never change what one means.
const (
	exitFailure   = 1
	exitUsage     = 2
	exitUnhealthy = 3

	// These refine exitFailure, for a caller that gives detailedExitFlag.
	exitUnreachable = 4
	exitNotFound    = 5
	exitDenied      = 6
)

const detailedExitFlag = "detailed-exit-code"

// A statusError chooses the exit status.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// An unreachableError says that no broker could be reached, and has named the cure.
type unreachableError struct{ error }

func (e unreachableError) Unwrap() error { return e.error }

func unreachablef(format string, args ...any) error {
	return unreachableError{fmt.Errorf(format, args...)}
}

// A notFoundError names a group, a partition or a transactional id that the cluster does not have.
type notFoundError struct{ error }

func notFoundf(format string, args ...any) error { return notFoundError{fmt.Errorf(format, args...)} }

// A wordedError replaces the text of a broker's error, whose code still decides the status.
type wordedError struct {
	text string
	code error
}

func (e wordedError) Error() string { return e.text }
func (e wordedError) Unwrap() error { return e.code }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func exitStatus(err error) int {
	if chosen, ok := errors.AsType[statusError](err); ok {
		return chosen.status
	}
	if is[usageError](err) {
		return exitUsage
	}
	return exitFailure
}

var denials = []error{
	kerr.SaslAuthenticationFailed, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
	kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
}

func detailedStatus(err error) int {
	switch {
	case exitStatus(err) != exitFailure:
		return exitStatus(err)
	case slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(err, denial) }):
		return exitDenied
	case is[unreachableError](err):
		return exitUnreachable
	case is[missingTopicError](err), is[notFoundError](err):
		return exitNotFound
	}
	return exitFailure
}

// explainFailures gives a command that talks to a cluster the advice and the statuses that all such share.
func explainFailures(command *cli.Command) {
	action := command.Action
	command.Flags = append(command.Flags,
		switchFlag(detailedExitFlag, "exit with 4 if a broker is out of reach, 5 if what is named does not exist and 6 if access is denied, not with 1"))
	command.Action = func(c *cli.Context) error {
		err := action(c)
		// The first broker has answered by now, so this is an address that the cluster handed out.
		if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" && !is[unreachableError](err) {
			err = unreachablef("the cluster sends clients to a node that does not answer (%w); %s", failed, advertiseCure)
		}
		if err != nil && c.Bool(detailedExitFlag) {
			return statusError{err, detailedStatus(err)}
		}
		return err
	}
}

const advertiseCure = "check that the node is running, and that its --advertise is an address that this machine can reach"
