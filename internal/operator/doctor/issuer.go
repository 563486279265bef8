package doctor

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Issuer checks the issuer in dir, and connects as an edge would that has to ask for a certificate.
func (r *Report) Issuer(ctx context.Context, config broker.Config, source, dir string) {
	const fix = "run ocm-bridge certs --apply, or store its issuer and broker directories again"
	issuer, err := pki.ReadIssuer(dir, time.Minute)
	if err != nil {
		r.fail(fix, "%v", err)
		return
	}
	// The certificate lasts as long as the issuer, but its key ends with this process.
	key, pem, err := trust.NewKey()
	var joining trust.Certificates
	if err == nil {
		_, joining, err = issuer.Issue(trust.JoinName, key.Public(), time.Now())
	}
	id := strings.ToLower(rand.Text())
	var conn *broker.Conn
	if err == nil {
		config.CA, config.Cert, config.Key = broker.Secret{Data: issuer.Bundle.PEM()}, broker.Secret{Data: joining.PEM()}, broker.Secret{Data: pem}
		conn, err = broker.Try(ctx, config, broker.Options{ID: id})
	}
	if err != nil {
		r.fail(fix, "an edge with the issuer's certificate and CA bundle cannot connect: %v", err)
		return
	}
	defer func() { _ = conn.Close(ctx) }() // the answer is in
	topic := wire.JoinTopics(source).AgentEvents
	if _, err := conn.Publish(ctx, &paho.Publish{Topic: topic.For(id)}); err != nil {
		r.fail("give it the rights that deploy/mosquitto/acl does", "%s cannot publish on %s: %v", trust.JoinName, topic, err)
		return
	}
	r.ok("the broker admits the issuer's certificates, and edges can ask for one")
}
