package console

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"millrace/broker/auth"
	"millrace/broker/config"
	"millrace/broker/console/webapi"
)

// policy lets a page load only its own files. Trusted types make any way from a string to markup throw.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// withIdentity gives every request an identity, and every reply the headers that confine a browser.
func withIdentity(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Cache-Control", "no-store")
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		who, known := auth.From(r.Context())
		if !known {
			who.Principal = auth.Anonymous
		}
		address, _ := netip.ParseAddrPort(r.RemoteAddr)         // the server has written it
		who.Host = address.Addr().Unmap().WithZone("").String() // as ACLs have it
		next.ServeHTTP(w, r.WithContext(auth.With(r.Context(), who)))
	})
}

// Admit refuses cross-site requests and unknown host names, and keeps the broker from stopping until leave is called.
// With an error it returns the HTTP status.
func Admit(b Broker, settings config.Monitoring, r *http.Request) (leave func(), status int, err error) {
	if fromAnotherSite(r) {
		return nil, http.StatusForbidden, webapi.Failf(http.StatusForbidden, "the request comes from another site")
	}
	if leave, err = b.Enter(); err == nil && !serverFor(b, settings).knowsHost(r.Host) {
		leave()
		err = unknownHost(r)
	}
	return leave, webapi.StatusOf(err), err
}

// protected runs next for a request that Admit lets in.
func (s *server) protected(next func(http.ResponseWriter, *http.Request) error) http.Handler {
	serve := func(w http.ResponseWriter, r *http.Request) error {
		leave, _, err := Admit(s.node, s.settings, r)
		if err != nil {
			return err
		}
		defer leave()
		return next(w, r)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			http.Error(w, err.Error(), webapi.StatusOf(err))
		}
	})
}

func unknownHost(r *http.Request) error {
	return webapi.Failf(http.StatusMisdirectedRequest,
		"this node does not answer to the name %q; add it to http.allowed.hosts, or use the node's IP address", hostOf(r.Host))
}

// CheckHostFirst refuses a name that the node does not know before next looks at any credentials. Otherwise a
// stranger's page could try passwords through a visitor's browser, or have the browser ask the visitor for one.
func CheckHostFirst(b Broker, settings config.Monitoring, protocol config.Protocol, next http.Handler) http.Handler {
	s := serverFor(b, settings)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if needsKnownHost(r, protocol) {
			if err := s.checkHost(r); err != nil {
				w.Header().Set("Cache-Control", "no-store")
				http.Error(w, err.Error(), webapi.StatusOf(err))
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func needsKnownHost(r *http.Request, protocol config.Protocol) bool {
	switch r.URL.Path {
	case "/healthz", "/readyz":
		return false
	case "/metrics":
		// Scrapers use any name. Under TLS, a browser refuses a stranger's name by itself, since the certificate lacks it.
		return protocol == config.SASLPlaintext || fromBrowser(r)
	}
	return protocol.HasSASL()
}

// fromBrowser looks at two headers, since a page's script can replace User-Agent, but cannot leave out Accept-Language.
func fromBrowser(r *http.Request) bool {
	return strings.HasPrefix(r.UserAgent(), "Mozilla/") || r.Header["Accept-Language"] != nil
}

func (s *server) checkHost(r *http.Request) error {
	if s.knowsHostBySettings(hostOf(r.Host)) {
		return nil
	}
	leave, err := s.node.Enter() // the node's addresses are not known until it has started
	if err != nil {
		return err
	}
	defer leave()
	if !s.knowsHost(r.Host) {
		return unknownHost(r)
	}
	return nil
}

// fromAnotherSite is stricter than http.CrossOriginProtection, which lets every GET through.
func fromAnotherSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	parsed, err := url.Parse(origin)
	return origin != "" && (err != nil || !strings.EqualFold(parsed.Host, r.Host))
}

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(address, "[]"), "."))
}

// knowsHost defeats DNS rebinding, in which a stranger's name comes to stand for this node's address.
// The browser then takes the stranger's page for ours, and only the Host header shows it.
func (s *server) knowsHost(address string) bool {
	host := hostOf(address)
	own := func(address string) bool { return hostOf(address) == host }
	return s.knowsHostBySettings(host) || host != "" && slices.ContainsFunc(s.node.Addresses(), own)
}

func (s *server) knowsHostBySettings(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" {
		return true
	}
	machine, _ := os.Hostname() // on an error, that name is just not accepted
	listed := func(pattern string) bool {
		suffix, wild := strings.CutPrefix(pattern, "*")
		return pattern == host || wild && strings.HasSuffix(host, suffix)
	}
	return host != "" && (hostOf(machine) == host || slices.ContainsFunc(strings.Split(s.settings.AllowedHosts, ","), listed))
}

// modeFor is the http.console.mode that holds for a request. A port on loopback may still be forwarded to other machines.
func (s *server) modeFor(r *http.Request) string {
	if s.settings.ManageOnlyLocally && seemsForwarded(r) {
		return config.ConsoleWrite
	}
	return s.settings.ConsoleMode
}

// seemsForwarded reports whether a request names a host other than loopback, or has a header that proxies add.
func seemsForwarded(r *http.Request) bool {
	host := hostOf(r.Host)
	ip, _ := netip.ParseAddr(host) // a name is no loopback address
	has := func(header string) bool { return r.Header.Get(header) != "" }
	return host != "localhost" && !ip.IsLoopback() ||
		slices.ContainsFunc([]string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip"}, has)
}
