// Command faningen is gqlgen's generator with fanin's plugin, which adds
// NewLevelSchema beside NewExecutableSchema.
//
//	go run github.com/fanin-go/fanin/graph/faningen generate [--config gqlgen.yml]
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"

	"github.com/99designs/gqlgen/api"
	"github.com/99designs/gqlgen/codegen/config"

	"github.com/fanin-go/fanin/graph/faningen/levelgen"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "faningen:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	flags := flag.NewFlagSet("faningen generate", flag.ExitOnError)
	file := flags.String("config", "", "gqlgen's configuration `file`; the default is the nearest gqlgen.yml")
	flags.StringVar(file, "c", "", "short for -config")
	verbose := flags.Bool("verbose", false, "show gqlgen's log")
	flags.BoolVar(verbose, "v", false, "short for -verbose")
	// As with gqlgen, the command may be left out, and flags may stand on either side of it.
	if _ = flags.Parse(args); flags.Arg(0) == "generate" {
		_ = flags.Parse(flags.Args()[1:])
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("the only command is generate, not %q; use gqlgen for the others", flags.Arg(0))
	}
	if log.SetFlags(0); !*verbose {
		log.SetOutput(io.Discard)
	}
	cfg, err := load(*file)
	if err != nil {
		return err
	}
	return api.Generate(cfg, api.AddPlugin(levelgen.New()))
}

func load(file string) (*config.Config, error) {
	if file != "" {
		return config.LoadConfig(file)
	}
	cfg, err := config.LoadConfigFromDefaultLocations()
	if errors.Is(err, fs.ErrNotExist) {
		return config.LoadDefaultConfig()
	}
	return cfg, err
}
