package redisstore_test

import (
	"fmt"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/redis/go-redis/v9"
)

// The store goes into loaders.Config. NewGroup calls Check.
func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()

	store := redisstore.New(client)
	fmt.Println(store.Check())
	// Output: <nil>
}
