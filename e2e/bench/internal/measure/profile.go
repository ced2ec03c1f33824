package measure

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"runtime/pprof"

	"github.com/google/pprof/profile"
)

// memoryRate is the bytes between samples, when allocations are profiled.
const memoryRate = 64 << 10

// Profiler profiles the subject's rounds, and nothing between them.
type Profiler struct {
	cpuPath, memoryPath string
	rounds              []*profile.Profile
}

// NewProfiler returns a profiler for two files. An empty path turns one off.
func NewProfiler(cpuPath, memoryPath string) *Profiler {
	runtime.MemProfileRate = 0
	return &Profiler{cpuPath: cpuPath, memoryPath: memoryPath}
}

func (p *Profiler) during(work func() error) error {
	if p != nil && p.memoryPath != "" {
		runtime.MemProfileRate = memoryRate
		defer func() { runtime.MemProfileRate = 0 }()
	}
	if p == nil || p.cpuPath == "" {
		return work()
	}
	var encoded bytes.Buffer
	if err := pprof.StartCPUProfile(&encoded); err != nil {
		return err
	}
	workErr := work()
	pprof.StopCPUProfile()
	round, err := profile.Parse(&encoded)
	if err == nil {
		p.rounds = append(p.rounds, round)
	}
	return errors.Join(workErr, err)
}

// Save writes the profiles.
func (p *Profiler) Save() error {
	var cpu, memory bytes.Buffer
	if len(p.rounds) > 0 {
		merged, err := profile.Merge(p.rounds)
		if err != nil {
			return err
		}
		if err := errors.Join(merged.Write(&cpu), os.WriteFile(p.cpuPath, cpu.Bytes(), 0o644)); err != nil {
			return err
		}
	}
	if p.memoryPath == "" {
		return nil
	}
	runtime.GC()
	runtime.MemProfileRate = memoryRate // the writer scales samples by it
	return errors.Join(pprof.Lookup("allocs").WriteTo(&memory, 0), os.WriteFile(p.memoryPath, memory.Bytes(), 0o644))
}
