package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"shardwright.example/shardwright/internal/fault"
)

const (
	connectTimeout = 3 * time.Second
	// A batch of commands can carry many checkpoints.
	maxMessageBytes = 256 << 20
)

// Security has the fields of the same names in shardwright.Config.
type Security struct {
	TLS                       *tls.Config
	CAFile, CertFile, KeyFile string
	Token, TokenFile          string
	Insecure                  bool
}

// A Dialer makes connections that share one set of credentials.
type Dialer struct {
	security Security
	// The last good configuration. It is nil without TLS.
	tls    atomic.Pointer[tls.Config]
	bearer *bearer
}

// NewDialer reads every file once, so that a mistake shows now and not at the first call.
func NewDialer(security Security) (*Dialer, error) {
	d := &Dialer{security: security}
	config, err := security.loadTLS()
	if err != nil {
		return nil, err
	}
	d.tls.Store(config)
	if d.bearer, err = newBearer(security.Token, security.TokenFile); err != nil {
		return nil, err
	}
	return d, nil
}

func (s Security) loadTLS() (*tls.Config, error) {
	hasIdentity := s.CertFile != "" || s.KeyFile != ""
	switch {
	case s.TLS != nil && (s.CAFile != "" || hasIdentity):
		return nil, fault.Invalid.New("give either TLS or the files CAFile, CertFile and KeyFile, not both")
	case s.CAFile == "" && hasIdentity:
		return nil, fault.Invalid.New("a client certificate needs TLS: also give the members' CA as CAFile")
	case hasIdentity && (s.CertFile == "" || s.KeyFile == ""):
		return nil, fault.Invalid.New("a client certificate needs both CertFile and KeyFile")
	case s.CAFile == "":
		return s.TLS, nil
	}
	authorities, err := readText(s.CAFile)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if !config.RootCAs.AppendCertsFromPEM(authorities) {
		return nil, fault.Invalid.New("%s holds no certificate in PEM", s.CAFile)
	}
	if !hasIdentity {
		return config, nil
	}
	certificate, err := readText(s.CertFile)
	if err != nil {
		return nil, err
	}
	key, err := readText(s.KeyFile)
	if err != nil {
		return nil, err
	}
	identity, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fault.Invalid.New("cannot use %s with the key %s: %v", s.CertFile, s.KeyFile, err)
	}
	config.Certificates = []tls.Certificate{identity}
	return config, nil
}

// readText reads a file without the byte order mark that some editors add.
func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fault.Invalid.New("cannot read a credential: %v", err)
	}
	return []byte(strings.TrimPrefix(string(text), "\ufeff")), nil
}

// Check refuses an address that is not host:port, or to which the token must not be sent.
func (d *Dialer) Check(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || host == "" || strings.ContainsAny(host, "/@?# \t\r\n") {
		return fault.Invalid.New("bad address %q: write it as host:port", address)
	}
	ip, _ := netip.ParseAddr(host)
	if d.bearer != nil && d.tls.Load() == nil && !d.security.Insecure && host != "localhost" && !ip.IsLoopback() {
		return fault.Invalid.New("refusing to send an access token to %s in clear text: set CAFile, or Insecure", host)
	}
	return nil
}

// Dial returns a connection that is made at its first call. It reads the certificates again.
func (d *Dialer) Dial(address string) (*grpc.ClientConn, error) {
	if err := d.Check(address); err != nil {
		return nil, err
	}
	// The files can disagree for a moment while they are replaced. The last good ones serve until then.
	if config, err := d.security.loadTLS(); err == nil {
		d.tls.Store(config)
	}
	transport := insecure.NewCredentials()
	if config := d.tls.Load(); config != nil {
		transport = credentials.NewTLS(config)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithAuthority(address),
		// The standard dialer looks the host up anew, and races its IPv4 and IPv6 addresses.
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		// Fixed windows spare a ping for each message. Unread streams never fill that of the connection.
		grpc.WithStaticStreamWindowSize(4 << 20),
		grpc.WithStaticConnWindowSize(1 << 30),
	}
	if d.bearer != nil {
		options = append(options, grpc.WithPerRPCCredentials(d.bearer))
	}
	conn, err := grpc.NewClient("passthrough:///member", options...)
	if err != nil {
		return nil, fault.Invalid.New("cannot connect to %s: %v", address, err)
	}
	return conn, nil
}
