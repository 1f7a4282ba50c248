package rig

// UseSettings replaces a Millrace node's Options.Settings from its next launch on.
func (b *Broker) UseSettings(settings map[string]string) error {
	b.options.Settings = settings
	return b.prepare(b.membership)
}
