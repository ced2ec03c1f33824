package redisstore

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/redis/go-redis/v9"
)

// The rules that docs/redis.md lists.
const (
	helloACLRules    = "+subscribe &__sentinel__:hello"
	sentinelACLRules = "+sentinel|master +sentinel|myid +sentinel|sentinels +sentinel|get-master-addr-by-name +subscribe allchannels"
)

func TestFindingTheSentinels(t *testing.T) {
	t.Parallel()
	// start gives the user "app" rules on the primary, and makes the Sentinel ask
	// for a user's password.
	start := func(t *testing.T, rules, user, password string) (*fixture, *redis.FailoverOptions) {
		t.Parallel()
		sentinel := servertest.Sentinel(t)
		f := newFixture(t, dial(t, sentinel.Primary.Addr))
		f.allow(sentinel.Primary.Addr, rules)
		admin, args := dial(t, sentinel.Addr), []any{"acl", "setuser", user, "on", ">" + password}
		for rule := range strings.FieldsSeq(sentinelACLRules) {
			args = append(args, rule)
		}
		must(t, admin.Do(t.Context(), args...).Err())
		must(t, admin.Do(t.Context(), "acl", "setuser", "default", "off").Err())
		options := sentinelOptions(sentinel)
		options.Username, options.Password, options.SentinelUsername, options.SentinelPassword = "app", "secret", user, password
		return f, options
	}
	connect := func(t *testing.T, options *redis.FailoverOptions) *redis.Client {
		return closing(t, redis.NewFailoverClient(options))
	}
	needsOptions := func(t *testing.T, f *fixture, options *redis.FailoverOptions, cause string) {
		wantError(t, New(connect(t, options)).Check(), cause, "redisstore.Sentinels(options)")
		f.instance(connect(t, options), Sentinels(options)).churn(seven)
	}
	t.Run("they share the primary's password", func(t *testing.T) {
		f, options := start(t, aclRules+" "+helloACLRules, "app", "secret")
		f.instance(connect(t, options)).churn(seven)
	})
	t.Run("they have their own", func(t *testing.T) {
		f, options := start(t, aclRules+" "+helloACLRules, "watcher", "other")
		needsOptions(t, f, options, "WRONGPASS")
	})
	t.Run("their channel is denied", func(t *testing.T) {
		f, options := start(t, aclRules, "app", "secret")
		needsOptions(t, f, options, helloACLRules)
	})
}

func TestSentinelsOverTLS(t *testing.T) {
	t.Parallel()
	file, config := selfSigned(t)
	start := func(args ...string) (plain *redis.Client, secure string) {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		must(t, free.Close())
		_, port, _ := net.SplitHostPort(free.Addr().String())
		return dial(t, servertest.Redis(t, slices.Concat([]string{
			"--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file,
			"--tls-auth-clients", "no", "--tls-replication", "yes",
		}, args)...).Addr), port
	}
	_, primaryPort := start()
	sentinel, port := start("--sentinel")
	must(t, sentinel.Do(t.Context(), "sentinel", "monitor", "fanin", "127.0.0.1", primaryPort, 1).Err())
	options := &redis.FailoverOptions{MasterName: "fanin", SentinelAddrs: []string{"127.0.0.1:" + port}, TLSConfig: config}
	newFixture(t, closing(t, redis.NewFailoverClient(options))).churn(seven)
}

// selfSigned returns a file with a key and a certificate for 127.0.0.1, and a config that trusts it.
func selfSigned(t *testing.T) (string, *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	template.NotBefore, template.Subject.CommonName = time.Now().Add(-time.Hour), "test"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	file, roots := filepath.Join(t.TempDir(), "tls.pem"), x509.NewCertPool()
	must(t, os.WriteFile(file, text, 0o600))
	roots.AppendCertsFromPEM(text)
	return file, &tls.Config{RootCAs: roots}
}
