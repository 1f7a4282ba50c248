package metadata

// saltKeyNode is the place of the salt key in State.Settings. No request can name it, so no client sees the key, and
// every release stores and backs it up alike without knowing what it is.
const saltKeyNode NodeID = -2

const saltKeyName = "scram.salt.key"

// SaltKey is the secret from which every node makes up the same SCRAM salts for users who do not exist.
// It is empty until a node has stored one.
func (s *State) SaltKey() string { return s.Settings[saltKeyNode][saltKeyName] }

// StoreSaltKey is refused with ErrStale if the cluster has a key.
func StoreSaltKey(key string) Command {
	return Command{Configure: &Configure{Node: saltKeyNode, To: map[string]string{saltKeyName: key}}}
}
