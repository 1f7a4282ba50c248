package authn

import (
	"errors"
	"net/http"

	"millrace/broker/auth"
)

// signedOut is the name and the password that the console's session.js gives a browser in place of its user's. A page
// cannot make a browser forget Basic credentials, but a browser keeps only the last that were accepted.
const signedOut = "millrace-signed-out"

var errSignedOut = errors.New("you have signed out")

func hasSignedOut(r *http.Request) bool {
	name, password, _ := r.BasicAuth()
	return name == signedOut && password == signedOut
}

func (h *HTTP) isSignOut(r *http.Request) bool {
	return r.URL.Path == auth.SignOutPath && r.Header.Get(auth.ConsoleHeader) != "" &&
		h.authenticator.takesPasswords() && bearerToken(r.Header.Get("Authorization")) == ""
}

// signOut accepts signedOut, and asks again for any other credentials without checking them.
func (h *HTTP) signOut(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if hasSignedOut(r) {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	h.refuse(w, r, errNoCredentials)
}
