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
	cpuPath, memoryPath, mutexPath string
	rounds                         []*profile.Profile
}

// NewProfiler returns a profiler for three files. An empty path turns one off.
func NewProfiler(cpuPath, memoryPath, mutexPath string) *Profiler {
	runtime.MemProfileRate = 0
	return &Profiler{cpuPath: cpuPath, memoryPath: memoryPath, mutexPath: mutexPath}
}

func (p *Profiler) during(work func() error) error {
	if p != nil && p.memoryPath != "" {
		runtime.MemProfileRate = memoryRate
		defer func() { runtime.MemProfileRate = 0 }()
	}
	if p != nil && p.mutexPath != "" {
		runtime.SetMutexProfileFraction(1)
		defer runtime.SetMutexProfileFraction(0)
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
	var cpu bytes.Buffer
	if len(p.rounds) > 0 {
		merged, err := profile.Merge(p.rounds)
		if err != nil {
			return err
		}
		if err := errors.Join(merged.Write(&cpu), os.WriteFile(p.cpuPath, cpu.Bytes(), 0o644)); err != nil {
			return err
		}
	}
	runtime.GC()
	runtime.MemProfileRate = memoryRate // the writer scales samples by it
	return errors.Join(save("allocs", p.memoryPath), save("mutex", p.mutexPath))
}

func save(name, path string) error {
	if path == "" {
		return nil
	}
	var encoded bytes.Buffer
	return errors.Join(pprof.Lookup(name).WriteTo(&encoded, 0), os.WriteFile(path, encoded.Bytes(), 0o644))
}
