package loaders

// slab gives out zero values, and allocates those of many keys together.
type slab[T any] []T

const maxSlab = 128

// take returns a value. coming is how many the caller may need, this one included.
func (s *slab[T]) take(coming int) *T {
	if len(*s) == 0 {
		*s = make([]T, min(max(coming, 1), maxSlab))
	}
	next := &(*s)[0]
	*s = (*s)[1:]
	return next
}
