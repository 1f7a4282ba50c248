package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

func list(raw string) []string {
	return strings.FieldsFunc(raw, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func parsePeers(b *Broker, raw string) error {
	peers, err := parseNodes(raw, parseReachable)
	if err == nil {
		b.Peers = peers
	}
	return err
}

func formatPeers(b *Broker) string { return formatNodes(b.Peers) }

func parseNodes(raw string, parseAddress func(string) (string, error)) (nodes map[int32]string, _ error) {
	for _, entry := range list(raw) {
		idText, addressText, found := strings.Cut(entry, "@")
		id, err := strconv.ParseUint(idText, 10, 31)
		if !found || err != nil {
			return nil, expected("ID@HOST:PORT for each node, such as 1@host1:9093,2@host2:9093,3@host3:9093")
		}
		address, err := parseAddress(addressText)
		switch {
		case err != nil:
			return nil, fmt.Errorf("node %d: %w", id, err)
		case nodes[int32(id)] != "":
			return nil, fmt.Errorf("node %d is named twice", id)
		case slices.Contains(slices.Collect(maps.Values(nodes)), address):
			return nil, fmt.Errorf("two nodes have the address %s", address)
		case nodes == nil:
			nodes = map[int32]string{}
		}
		nodes[int32(id)] = address
	}
	return nodes, nil
}

func formatNodes(nodes map[int32]string) string {
	var entries []string
	for _, id := range slices.Sorted(maps.Keys(nodes)) {
		entries = append(entries, fmt.Sprintf("%d@%s", id, nodes[id]))
	}
	return strings.Join(entries, ",")
}

func parseJoin(b *Broker, raw string) error {
	var addresses []string
	for _, entry := range list(raw) {
		address, err := parseReachable(entry)
		if err != nil {
			return err
		}
		addresses = append(addresses, address)
	}
	b.Join = addresses
	return nil
}

func parseReachable(raw string) (string, error) {
	address, err := parseAddress(raw)
	if err == nil && (strings.Contains(address, "@") || !Reachable(address)) {
		err = errors.New("other nodes cannot connect to that; give the host name and port by which they reach the node")
	}
	return address, err
}

func parsePeerAdvertised(raw string) (string, error) {
	if raw == "" {
		return "", nil
	}
	return parseReachable(raw)
}

func parseRack(raw string) (string, error) {
	if len(raw) > 255 || strings.ContainsFunc(raw, unicode.IsControl) {
		return "", expected("at most 255 bytes, with no control characters")
	}
	return raw, nil
}

// minPeerTimeout keeps signs of life from becoming a load of their own.
const minPeerTimeout = 100 * time.Millisecond

func (b *Broker) hasPeerPort() bool { return b.PeerListen != "" || len(b.Peers) > 0 }

// Check finds the settings that are each valid and do not go together.
func (b *Broker) Check() error {
	hasPort := b.hasPeerPort()
	switch {
	case len(b.Peers) > 0 && len(b.Join) > 0:
		return errors.New("--peers founds a cluster and --join joins one; give only one of them")
	case len(b.Peers) > 0 && b.Peers[b.NodeID] == "":
		return fmt.Errorf("--peers does not name node %d; correct --node-id, or use --join to add a node to a cluster", b.NodeID)
	case !hasPort && (len(b.Join) > 0 || b.PeerAdvertise != ""):
		return errors.New("other nodes need a port to connect to; add --peer-listen HOST:PORT")
	case b.PeerTimeout < minPeerTimeout:
		return fmt.Errorf("peer.timeout.ms must be at least %d", minPeerTimeout.Milliseconds())
	}
	if err := b.checkControllerProtocol(); err != nil && hasPort {
		return err
	}
	if _, err := b.Ports(); err != nil {
		return err
	}
	if err := b.Access.check(); err != nil {
		return err
	}
	return b.Groups.Validate()
}
