package loaders

import (
	"context"
	"fmt"

	"github.com/fanin-go/fanin/internal/values"
	"github.com/fanin-go/fanin/internal/work"
)

// declareCopy chooses how each scope gets its own copy of a shared value: by a
// plan, and through the source's codec where the plan knows no right way.
func (l *Loader[K, V]) declareCopy() error {
	if l.options.Immutable {
		return nil
	}
	codec := l.source.Codec
	recode := func(value V) (V, error) {
		return work.Await(context.Background(), l.group.crew, l.group.config.WriteTimeout, func(context.Context) (V, error) {
			data, err := codec.Marshal(value)
			if err != nil {
				var none V
				return none, l.errorf("copying a value: %w", err)
			}
			return codec.Unmarshal(data)
		})
	}
	plan, err := values.NewPlan[V]()
	switch {
	case err == nil:
		l.copy = func(value V) (V, error) {
			copied, err := plan.Copy(value)
			switch {
			case err == nil:
				return copied, nil
			case codec != nil:
				return recode(value)
			default:
				return copied, l.errorf("%w", cannotCopy(err))
			}
		}
	case codec != nil:
		l.copy = recode
	default:
		return cannotCopy(err)
	}
	return nil
}

func cannotCopy(cause error) error {
	return fmt.Errorf("each scope gets a copy of a shared value, but %w; set Options.Immutable or Source.Codec", cause)
}
