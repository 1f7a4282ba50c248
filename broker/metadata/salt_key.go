package metadata

// saltKeyNode is the node id under which State.Settings holds the salt key. No request can name that id, so no client
// sees the key, and a release that does not know of the key still stores it and backs it up.
const saltKeyNode NodeID = -2

const saltKeyName = "scram.salt.key"

// SaltKey is the secret from which every node makes up the same SCRAM salts for users who do not exist.
// It is empty until a node has stored one.
func (s *State) SaltKey() string { return s.Settings[saltKeyNode][saltKeyName] }

// StoreSaltKey returns the command that stores the key. It gets ErrStale if the cluster already has one.
func StoreSaltKey(key string) Command {
	return Command{Configure: &Configure{Node: saltKeyNode, To: map[string]string{saltKeyName: key}}}
}
