package membership

// Versions is a range of cluster versions. One number covers the peer protocol and all that nodes
// replicate to each other.
type Versions struct {
	Oldest int `json:"oldest"`
	Newest int `json:"newest"`
}

// Supported is what this release speaks.
var Supported = Versions{Oldest: 2, Newest: 3}
