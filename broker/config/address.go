package config

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Reachable reports whether a well-formed address names one host and one port.
func Reachable(address string) bool {
	host, port, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return host != "" && port != "0" && (err != nil || !ip.IsUnspecified())
}

func parseOptionalAddress(raw string) (string, error) {
	if raw == "" {
		return "", nil
	}
	return parseAddress(raw)
}

func parseAddress(raw string) (string, error) {
	host, portText, err := net.SplitHostPort(raw)
	if err != nil || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`/,"'`, r) }) {
		return "", expected("HOST:PORT, such as localhost:9092 or [::1]:9092")
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", expected("a port from 0 to 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}
