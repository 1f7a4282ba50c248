package configs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/config"
	"millrace/broker/errcode"
	"millrace/broker/hold"
	"millrace/broker/metadata"
	"millrace/broker/server"
	"millrace/broker/topicadmin"
	"millrace/protocol"
)

// alteration is one resource's part of either request.
type alteration struct {
	resource
	replace bool // what is not named goes back to its default
	changes []config.Change
	named   map[string]bool
	err     error
}

func (a *alteration) add(operation config.Operation, name string, value *string) {
	change := config.Change{Operation: operation, Name: name}
	switch {
	case a.named[name]:
		a.err = protocol.Errorf(kerr.InvalidRequest, "setting %q is named more than once", name)
	case operation < config.Set || operation > config.Subtract:
		a.err = protocol.Errorf(kerr.InvalidRequest, "unknown operation %d", operation)
	case value != nil:
		change.Value = *value
	case operation != config.Delete:
		a.err = protocol.Errorf(kerr.InvalidRequest, "setting %q has no value", name)
	}
	a.named[name], a.changes = true, append(a.changes, change)
}

// AlterConfigs replaces all of each resource's settings.
func (h *Handler) AlterConfigs(c *server.Conn, request *kmsg.AlterConfigsRequest, response *kmsg.AlterConfigsResponse) {
	all := make([]alteration, len(request.Resources))
	for i, asked := range request.Resources {
		all[i] = alteration{resource: resource{asked.ResourceType, asked.ResourceName}, replace: true, named: map[string]bool{}}
		for _, setting := range asked.Configs {
			all[i].add(config.Set, setting.Name, setting.Value)
		}
	}
	h.alterAll(c, all, request.ValidateOnly)
	for _, a := range all {
		reply := kmsg.AlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		reply.ErrorCode, reply.ErrorMessage = errcode.Describe(a.err)
		response.Resources = append(response.Resources, reply)
	}
}

// IncrementalAlterConfigs changes the settings that it names.
func (h *Handler) IncrementalAlterConfigs(c *server.Conn, request *kmsg.IncrementalAlterConfigsRequest,
	response *kmsg.IncrementalAlterConfigsResponse,
) {
	all := make([]alteration, len(request.Resources))
	for i, asked := range request.Resources {
		all[i] = alteration{resource: resource{asked.ResourceType, asked.ResourceName}, named: map[string]bool{}}
		for _, setting := range asked.Configs {
			all[i].add(config.Operation(setting.Op), setting.Name, setting.Value)
		}
	}
	h.alterAll(c, all, request.ValidateOnly)
	for _, a := range all {
		reply := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		reply.ErrorCode, reply.ErrorMessage = errcode.Describe(a.err)
		response.Resources = append(response.Resources, reply)
	}
}

// alterAll sets each alteration's error, and returns once the rest are in force on this node.
func (h *Handler) alterAll(c *server.Conn, all []alteration, validateOnly bool) {
	ctx, cancel := context.WithTimeout(c.Context(), server.DefaultTimeout)
	defer cancel()
	h.Cluster.CatchUp(ctx)
	counts := map[resource]int{}
	for _, a := range all {
		counts[a.resource]++
	}
	for i := range all {
		a := &all[i]
		if counts[a.resource] > 1 {
			a.err = protocol.Errorf(kerr.InvalidRequest, "the request names this resource more than once")
		}
		if a.err == nil {
			a.err = authorize(c, a.resource, acl.AlterConfigs)
		}
		for again := a.err == nil; again; again = errors.Is(a.err, metadata.ErrStale) {
			a.err = h.alter(ctx, c, a, validateOnly)
		}
		if kind, name := a.inACLs(); !validateOnly {
			c.AuditChange(kind, name, a.summary(), a.err)
		}
	}
	h.Cluster.Reconcile(ctx)
	changedGroup := func(a alteration) bool { return a.kind == kmsg.ConfigResourceTypeGroupConfig && a.err == nil }
	if !validateOnly && slices.ContainsFunc(all, changedGroup) {
		h.Cluster.OutwaitSettingsLeases()
	}
}

// summary is for the audit log. It has the values too, but for secrets.
func (a *alteration) summary() string {
	verbs := map[config.Operation]string{config.Set: "set", config.Delete: "delete", config.Append: "append", config.Subtract: "subtract"}
	var text strings.Builder
	fmt.Fprintf(&text, "configure %s %.249q", strings.ToLower(a.kind.String()), a.name)
	if a.replace {
		text.WriteString(", reset all")
	}
	for _, change := range a.changes {
		fmt.Fprintf(&text, ", %s %.100s %.200q", verbs[change.Operation], change.Name, config.Redact(change.Name, change.Value))
	}
	return text.String()
}

func (h *Handler) alter(ctx context.Context, c *server.Conn, a *alteration, validateOnly bool) (err error) {
	var command metadata.Configure
	state := h.Cluster.State()
	switch a.kind {
	case kmsg.ConfigResourceTypeGroupConfig:
		return h.alterGroup(ctx, c, a, validateOnly)
	case kmsg.ConfigResourceTypeBrokerLogger:
		return h.alterLoggers(a, validateOnly)
	case kmsg.ConfigResourceTypeTopic:
		command, err = h.alterTopic(state, a)
		if err == nil {
			err = checkTarget(c, state, a.name, command)
		}
	case kmsg.ConfigResourceTypeBroker:
		command, err = h.alterBrokers(state, a)
	default:
		err = a.unsupported()
	}
	if err == nil {
		err = topicadmin.CheckSettings(state, command.To)
	}
	if err != nil || validateOnly {
		return err
	}
	if err = h.Cluster.Controller.Propose(ctx, metadata.Command{Configure: &command}); err == nil && !maps.Equal(command.From, command.To) {
		h.logChange(a, command.To)
	}
	return err
}

// checkTarget checks a change of delivery.target.topic, and any delay of an internal topic, which no coordinator would heed.
func checkTarget(c *server.Conn, state *metadata.State, name string, command metadata.Configure) error {
	if _, delayed := command.To[config.DeliveryDelay]; delayed && metadata.IsInternal(name) {
		return protocol.Errorf(kerr.InvalidConfig, "an internal topic cannot have %s", config.DeliveryDelay)
	}
	target := config.TargetOf(command.To)
	if target == config.TargetOf(command.From) {
		return nil
	}
	if err := c.RequireTarget(target); err != nil {
		return err
	}
	return topicadmin.CheckTarget(state, name, command.To)
}

func (h *Handler) logChange(a *alteration, values map[string]string) {
	shown := map[string]string{}
	for name, value := range values {
		shown[name] = config.Redact(name, value)
	}
	h.Cluster.Logger.Info().Stringer("kind", a.kind).Str("name", a.name).Interface("settings", shown).Msg("changed settings")
	for _, change := range a.changes {
		if change.Operation != config.Delete && config.IsWithoutEffect(change.Name) {
			h.Cluster.Logger.Warn().Str("setting", change.Name).Msg("this Kafka setting is stored, and has no effect in Millrace")
		}
	}
}

func (a *alteration) base(current map[string]string) map[string]string {
	if a.replace {
		return hold.Only(current)
	}
	return current
}

// alterTopic finds faults in Kafka's order, in which an unknown topic comes last.
func (h *Handler) alterTopic(state *metadata.State, a *alteration) (command metadata.Configure, err error) {
	if t := state.Topics[a.name]; t != nil {
		command.Topic, command.From = &t.ID, t.Settings
	}
	if command.To, err = config.AlterTopic(a.base(command.From), a.changes); err != nil {
		return command, protocol.Errorf(kerr.InvalidConfig, "%v", err)
	}
	if a.name == "" {
		return command, protocol.Errorf(kerr.InvalidRequest, "name a topic; the defaults of all topics are settings of the brokers")
	}
	if err := metadata.CheckName(a.name); err != nil {
		return command, err
	}
	if err := h.Cluster.ConfigAt(state).Topic.Admit(command.To); err != nil {
		return command, protocol.Errorf(kerr.InvalidConfig, "%v", err)
	}
	if command.Topic == nil {
		return command, errcode.UnknownTopic(a.name)
	}
	return command, topicadmin.CheckTiering(h.Cluster, state, a.name, command.From, command.To)
}

func (h *Handler) alterBrokers(state *metadata.State, a *alteration) (command metadata.Configure, err error) {
	if command.Node, err = h.parseBrokerName(a.name); err != nil {
		return command, err
	}
	command.From = state.Settings[command.Node]
	if command.To, err = config.AlterDynamic(a.base(command.From), a.changes); err != nil {
		return command, protocol.Errorf(kerr.InvalidConfig, "%v", err)
	}
	if err := h.Reconfig.Check(state, command.Node, command.To); err != nil {
		return command, protocol.Errorf(kerr.InvalidRequest, "%v", err)
	}
	return command, nil
}
