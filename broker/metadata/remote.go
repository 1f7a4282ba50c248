package metadata

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// remoteStorageEnable is config.RemoteStorageEnable.
const remoteStorageEnable = "remote.storage.enable"

// WantsTiering reports whether a topic's settings turn tiered storage on. No broker setting can.
func (t *Topic) WantsTiering() bool {
	return strings.EqualFold(strings.TrimSpace(t.Settings[remoteStorageEnable]), "true")
}

// RemoteRootOf names a cluster's directory in remote storage, given at least 12 random characters.
func RemoteRootOf(cluster, random string) string { return cluster + "-" + strings.ToLower(random[:12]) }

// ClusterOfRemoteRoot undoes RemoteRootOf.
func ClusterOfRemoteRoot(root string) string { return root[:max(0, strings.LastIndexByte(root, '-'))] }

// RemoteMarker is the object that shows a store to be the one in which a cluster has its directory. An operator deletes it
// to say that the cluster is gone for good.
func RemoteMarker(root string) string { return root + "/cluster" }

// RemoteTopicDir begins the names of all of a topic's objects in remote storage.
func (s *State) RemoteTopicDir(id TopicID) string {
	return s.RemoteRoot + "/" + hex.EncodeToString(id[:]) + "/"
}

// RemoteDir begins the names of a partition's objects.
func (s *State) RemoteDir(id TopicID, partition int32) string {
	return s.RemoteTopicDir(id) + strconv.Itoa(int(partition)) + "/"
}

// RemoteClaim is an object under RemoteRoot that a node of this cluster may have written. Any other claim there shows that a
// copy of the cluster uses the same objects.
type RemoteClaim struct {
	Name           string `json:"name"`
	Node           NodeID `json:"node"`
	Made           int64  `json:"made"`       // in Unix milliseconds
	IntervalMillis int64  `json:"intervalMs"` // between the node's looks at the store
	// Location identifies the machine and the data directory that the node ran in. It is empty if that does not matter.
	Location string `json:"location,omitempty"`
	// Moved is when the node made a claim from another location, or 0. This claim may then be that of a stopped cluster, of
	// which this one is a copy.
	Moved int64 `json:"moved,omitempty"`
	// ConfirmBy are the locations of the other nodes that this one knew of before it moved. A claim from one of them shows that
	// this cluster is the original.
	ConfirmBy []string `json:"confirmBy,omitempty"`
}

// RemoteClaim finds a claim by its name.
func (s *State) RemoteClaim(name string) (claim RemoteClaim, found bool) {
	if i := slices.IndexFunc(s.RemoteClaims, func(c RemoteClaim) bool { return c.Name == name }); i >= 0 {
		return s.RemoteClaims[i], true
	}
	return claim, false
}

// isLocated reports whether the claim says where its node runs, as far as is known.
func (c RemoteClaim) isLocated() bool { return c.Moved == 0 && c.Location != "" }

// NewLocationFollows reports whether a claim was committed before the first from some other location. A node there could not
// confirm a move of the claim's node until that has made another.
func (s *State) NewLocationFollows(name string) bool {
	i := slices.IndexFunc(s.RemoteClaims, func(c RemoteClaim) bool { return c.Name == name })
	return i >= 0 && slices.ContainsFunc(s.RemoteClaims[i+1:], func(later RemoteClaim) bool {
		return later.isLocated() && !slices.ContainsFunc(s.RemoteClaims[:i+1], func(c RemoteClaim) bool { return c.Location == later.Location })
	})
}

// ChangeRemote is a change of what the cluster has in remote storage. It needs DurableVersion.
type ChangeRemote struct {
	// Root becomes State.RemoteRoot, unless there is one.
	Root string `json:"root,omitempty"`
	// Removed are the deleted topics that have no objects left.
	Removed []TopicID `json:"removed,omitempty"`
	// Disinherit leave State.RemoteInherited.
	Disinherit []string `json:"disinherit,omitempty"`
	// Claim is added to State.RemoteClaims, and those named in DropClaims leave it.
	Claim      *RemoteClaim `json:"claim,omitempty"`
	DropClaims []string     `json:"dropClaims,omitempty"`
}

func (c *ChangeRemote) apply(s *State) {
	if s.RemoteRoot == "" {
		s.RemoteRoot = c.Root
	}
	s.RemoteRemovals = slices.DeleteFunc(slices.Clone(s.RemoteRemovals), func(id TopicID) bool { return slices.Contains(c.Removed, id) })
	s.RemoteInherited = slices.DeleteFunc(slices.Clone(s.RemoteInherited), func(root string) bool {
		return slices.Contains(c.Disinherit, root)
	})
	if c.Claim != nil {
		s.RemoteClaims = append(slices.DeleteFunc(slices.Clone(s.RemoteClaims), func(old RemoteClaim) bool {
			return old.Name == c.Claim.Name || slices.Contains(c.DropClaims, old.Name)
		}), *c.Claim)
		noteLocation(s.RemoteClaims, *c.Claim)
	}
}

// noteLocation marks the claims that the new one's node has moved away from, and clears the marks that it confirms.
func noteLocation(claims []RemoteClaim, made RemoteClaim) {
	movedFrom := func(c RemoteClaim) bool { return c.Node == made.Node && c.isLocated() && c.Location != made.Location }
	// A location that first appears after the node's last claim from the old one may be a copy's, and so cannot confirm.
	var seen, others []string
	for _, c := range claims {
		if c.Node != made.Node && c.isLocated() && !slices.Contains(seen, c.Location) {
			seen = append(seen, c.Location)
		}
		if movedFrom(c) {
			others = slices.Clone(seen)
		}
	}
	for i := range claims {
		switch c := &claims[i]; {
		case slices.Contains(c.ConfirmBy, made.Location):
			c.Location, c.Moved, c.ConfirmBy = "", 0, nil
		case movedFrom(*c):
			c.Moved, c.ConfirmBy = made.Made, others
		}
	}
}
