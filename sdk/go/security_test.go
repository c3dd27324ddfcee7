//go:build unix

package shardwright_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/testutil"
	"shardwright.example/shardwright/shardwrighttest"
	"shardwright.example/shardwright/worker"
)

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	testutil.Is(t, os.WriteFile(path, []byte(text), 0o600), nil)
	return path
}

type identity struct {
	certificate       *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

// issue makes a certificate for a role, or an authority if there is no issuer.
func issue(t *testing.T, issuer *identity, role string) *identity {
	id := &identity{key: testutil.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	id.certificate = &x509.Certificate{
		Subject:               pkix.Name{CommonName: role, OrganizationalUnit: []string{role}},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(time.Hour),
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	if issuer == nil {
		issuer, id.certificate.IsCA = id, true
	}
	write := func(kind string, der []byte) string {
		return writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	id.certFile = write("CERTIFICATE", testutil.Must(x509.CreateCertificate(rand.Reader, id.certificate, issuer.certificate, id.key.Public(), issuer.key)))
	id.keyFile = write("PRIVATE KEY", testutil.Must(x509.MarshalPKCS8PrivateKey(id.key)))
	return id
}

func TestTLSAndTokens(t *testing.T) {
	t.Parallel()
	const workerToken, adminToken = "0123456789abcdef-worker", "0123456789abcdef-admin"
	ca := issue(t, nil, "authority")
	member, admin := issue(t, ca, "peer"), issue(t, ca, "admin")
	cluster := shardwrighttest.Start(t, shardwrighttest.Config{
		ServerFlags: []string{
			"--tls-ca", ca.certFile, "--tls-cert", member.certFile, "--tls-key", member.keyFile, "--tls-client-ca", ca.certFile,
			"--tokens-file", writeFile(t, "worker "+workerToken+"\nadmin "+adminToken+"\n"),
		},
		Client: shardwright.Config{CAFile: ca.certFile, CertFile: admin.certFile, KeyFile: admin.keyFile},
	})
	connect := func(config shardwright.Config) *shardwright.Client {
		config.Endpoints, config.Timeout = cluster.Endpoints(), testutil.Patience
		client := testutil.Must(shardwright.NewClient(config))
		t.Cleanup(func() { client.Close() })
		return client
	}

	// As an editor on Windows saves it.
	tokenFile := writeFile(t, "\ufeff"+workerToken+"\r\n")
	client := connect(shardwright.Config{CAFile: ca.certFile, TokenFile: tokenFile})
	w := testutil.Must(worker.Start(client, worker.Config{ID: "w1"}, worker.Handler{}))
	defer w.Stop(t.Context())
	cluster.CreateCollection("books", shardwright.CollectionConfig{Channels: 1})
	drop := func() error { return testutil.Second(client.DropCollection(t.Context(), "books")) }
	testutil.Is(t, drop(), shardwright.ErrDenied)
	testutil.Is(t, os.WriteFile(tokenFile, []byte(adminToken), 0o600), nil)
	testutil.Eventually(t, "the new token is used", func() bool { return drop() == nil })

	for _, config := range []shardwright.Config{{CAFile: ca.certFile}, {CAFile: ca.certFile, Token: "0123456789abcdef-wrong"}} {
		testutil.Is(t, testutil.Second(connect(config).Nodes(t.Context())), shardwright.ErrUnauthenticated)
		testutil.Is(t, worker.Run(t.Context(), connect(config), worker.Config{ID: "w2"}, worker.Handler{}), shardwright.ErrUnauthenticated)
	}

	caFile := issue(t, nil, "stranger").certFile
	client = connect(shardwright.Config{CAFile: caFile, Token: adminToken})
	// A member that is down must not hide the reason.
	down := shardwrighttest.Start(t, shardwrighttest.Config{})
	down.Kill("m1")
	mixed := testutil.Must(shardwright.NewClient(shardwright.Config{Endpoints: append(down.Endpoints(), cluster.Endpoints()...), CAFile: caFile}))
	defer mixed.Close()
	for _, client := range []*shardwright.Client{client, mixed} {
		var err error
		testutil.Eventually(t, "a member of another authority is refused", func() bool {
			_, err = client.WithTimeout(300 * time.Millisecond).Nodes(t.Context())
			return errors.Is(err, shardwright.ErrUnavailable) && strings.Contains(err.Error(), "unknown authority")
		})
		testutil.Equal(t, strings.Contains(err.Error(), "check the certificates"), true)
	}
	testutil.Is(t, os.WriteFile(caFile, testutil.Must(os.ReadFile(ca.certFile)), 0o600), nil)
	testutil.Must(client.Nodes(t.Context()))
}
