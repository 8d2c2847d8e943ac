package trace

// MapPrivate, as the To of an OpMap of an object, makes the mapping copy-on-write.
const MapPrivate = 1

// Private reports whether an OpMap of an object keeps its own stores to itself.
func (op *Op) Private() bool { return op.To == MapPrivate }
