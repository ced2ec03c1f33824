package reqscope_test

import (
	"context"
	"fmt"

	"github.com/fanin-go/fanin/reqscope"
)

func Example() {
	job, done := reqscope.Open(context.Background())
	defer done()
	nested, _ := reqscope.Open(job)
	fmt.Println(nested == job)
	// Output: true
}
