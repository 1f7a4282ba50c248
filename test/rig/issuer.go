package rig

import (
	"encoding/json"
	"net/http"
)

// Issuer serves the authority's key at /keys, and OAuth's client credentials grant at /token. A
// client's id is its user, and its secret that user's Password.
func (a *Authority) Issuer() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /keys", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, a.KeysFile) })
	routes.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		user, secret, _ := r.BasicAuth()
		if secret != Password(user) || r.PostFormValue("grant_type") != "client_credentials" {
			http.Error(w, `{"error":"invalid_client"}`, http.StatusUnauthorized)
			return
		}
		token, err := a.Token(Claims(user))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(Grant{Token: token, Type: "Bearer", Seconds: 3600}) // the client may have gone
	})
	return routes
}

// Grant is an Issuer's reply.
type Grant struct {
	Token   string `json:"access_token"`
	Type    string `json:"token_type"`
	Seconds int    `json:"expires_in"`
}
