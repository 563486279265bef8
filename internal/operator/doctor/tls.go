package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

const (
	renewBefore = 30 * 24 * time.Hour
	fixRenew    = `renew it: see "Renewing" in docs/security.md`
)

// checkTLS reports whether it is worth trying MQTT.
func (r *Report) checkTLS(ctx context.Context, config broker.Config, endpoint *url.URL) bool {
	if expiry, err := config.CA.Expiry(); err == nil {
		r.checkExpiry("the CA bundle", expiry)
	}
	if expiry, err := config.Cert.Expiry(); err == nil {
		r.checkExpiry("the client certificate", expiry)
	}
	switch endpoint.Scheme {
	case "mqtt", "ws":
		r.warn("use mqtts:// or wss://", "%s is plaintext, and works carry Secrets", endpoint)
		return true
	case "wss":
		return true // it may go through a proxy, so leave the handshake to the connection
	}

	settings, _ := config.TLS() // the config is validated
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := (&tls.Dialer{Config: settings}).DialContext(ctx, "tcp", endpoint.Host)
	if err != nil {
		r.fail(fixFor(err), "TLS to %s: %v", endpoint.Host, err)
		return false
	}
	defer conn.Close()
	r.checkExpiry("the broker's certificate", conn.(*tls.Conn).ConnectionState().PeerCertificates[0].NotAfter)
	return true
}

func (r *Report) checkExpiry(what string, expiry time.Time) {
	switch date := expiry.Format(time.DateOnly); {
	case time.Until(expiry) < 0:
		r.fail(fixRenew, "%s expired on %s", what, date)
	case time.Until(expiry) < renewBefore:
		r.warn(fixRenew, "%s expires on %s", what, date)
	default:
		r.ok("%s is valid until %s", what, date)
	}
}

// fixFor says what to do about a connection that failed.
func fixFor(err error) string {
	var network *net.OpError
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "give --ca-file with the CA that signed the broker's certificate"
	case errors.As(err, new(x509.HostnameError)):
		return "use a name that is in the broker's certificate, or add this one with ocm-bridge certs --host"
	case errors.As(err, new(x509.CertificateInvalidError)):
		return "give the broker a current server certificate from ocm-bridge certs"
	case errors.As(err, &network) && network.Op == "dial":
		return "check the host and port in --broker, and that the broker is running"
	default:
		return "check that the scheme fits the port, that the broker trusts the CA of --cert-file, and any password; its log has the cause"
	}
}
