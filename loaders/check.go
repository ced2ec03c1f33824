package loaders

// rulesChanged is called when an outbox has been attached.
func (g *Group) rulesChanged() {}
