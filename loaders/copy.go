package loaders

import (
	"context"
	"fmt"

	"github.com/fanin-go/fanin/internal/values"
)

func (l *Loader[K, V]) declareCopy() error {
	if l.options.Immutable {
		return nil
	}
	plan, err := values.NewPlan[V]()
	switch codec := l.source.Codec; {
	case err == nil:
		l.copy = func(value V) (V, error) { return plan.Copy(value), nil }
	case codec != nil:
		l.copy = func(value V) (V, error) {
			return await(context.Background(), l.group, l.group.config.WriteTimeout, func(context.Context) (V, error) {
				data, err := codec.Marshal(value)
				if err != nil {
					var none V
					return none, l.errorf("copying a value: %w", err)
				}
				return codec.Unmarshal(data)
			})
		}
	default:
		return fmt.Errorf("each scope gets a copy of a shared value, but %w; set Options.Immutable or Source.Codec", err)
	}
	return nil
}
