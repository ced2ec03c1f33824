package servers

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// busOffset is how far above its port a cluster's node listens for the others.
const busOffset = 10_000

// freePort picks below the range of outgoing connections, so that none takes
// the port while its server restarts.
func freePort() (port string, err error) {
	for range 100 {
		n := 12_000 + rand.N(10_000)
		if err = probe(n); err == nil {
			if err = probe(n + busOffset); err == nil {
				return strconv.Itoa(n), nil
			}
		}
	}
	return "", err
}

func probe(port int) error {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return err
	}
	return listener.Close()
}
