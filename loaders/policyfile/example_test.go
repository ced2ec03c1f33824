package policyfile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/policyfile"
)

func Example() {
	ctx := context.Background()
	file, err := policyfile.Open("testdata/policy.json")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()

	group, err := loaders.NewGroup(loaders.Config{Policy: file})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close(ctx)

	policy, _ := file.Policy(ctx, "user", "")
	fmt.Println(*policy.ProcessTTL, *policy.ProcessRamp, *policy.ShadowRamp)
	// Output: 5m0s 25 0.5
}
