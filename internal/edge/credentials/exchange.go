package credentials

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	// linkPatience lets a link come up that is about to. It outlasts the link's own pause between attempts.
	linkPatience = 10 * time.Second
	// An answer is awaited for at least shortPatience, and up to longPatience while the certificate is in no hurry. Each failure adds to that.
	shortPatience = 5 * time.Second
	longPatience  = time.Minute
	dialPatience  = 30 * time.Second
)

// exchange asks on the edge's own link if it can. Otherwise it connects as one who has no certificate.
func (k *Keeper) exchange(ctx context.Context, h held) (*trust.Grant, error) {
	own, err := trust.ParseKey(h.Files[ownKey])
	if err != nil {
		return nil, fmt.Errorf("reading the edge's key: %w", err)
	}
	request := wire.Event{Kind: wire.Certificates, Action: wire.SpecCreate}
	claim := trust.Claim{Source: k.config.Source, Cluster: k.config.Cluster, Voucher: h.chain, Bundle: h.bundle.BundleID()}
	if request.Payload, request.ResourceID, err = claim.Sign(own, h.key); err != nil {
		return nil, err
	}

	if !h.onlyToken() && time.Now().Before(h.chain[0].NotAfter) {
		_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, linkPatience, true, func(context.Context) (bool, error) { return k.link.Connected(), nil })
	}
	if k.link.Connected() {
		if unheard, err := k.link.Send(ctx, request); unheard {
			return nil, errors.New("no bridge listens")
		} else if err == nil { // the bridge spreads out a fleet that asks at once
			return k.await(ctx, request.ResourceID, min(max(time.Until(h.chain[0].NotAfter)/10, shortPatience), longPatience))
		}
	}
	conn, err := k.apply(ctx, h, request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close(ctx) }() // the answer is in, or will not come
	return k.await(ctx, request.ResourceID, shortPatience)
}

// apply sends a request on the join topics of a new client id, which nobody else can know.
func (k *Keeper) apply(ctx context.Context, h held, request wire.Event) (*broker.Conn, error) {
	if len(h.Files[pki.JoinFile]) == 0 {
		return nil, fmt.Errorf("the broker is down or refuses the certificate, which ends at %s, and there is no %s to ask with", h.chain[0].NotAfter.Format(time.RFC3339), pki.JoinFile)
	}
	id, topics := strings.ToLower(rand.Text()), wire.JoinTopics(k.config.Source)
	request.Source = id
	message, err := request.Encode(topics.AgentEvents.For(id))
	if err != nil {
		return nil, err
	}
	conn, err := broker.Try(ctx, h.config(k.config.Broker, pki.JoinFile), broker.Options{
		ID: id, Subscriptions: []string{topics.SourceEvents.For(id)},
		OnMessage: func(message *paho.Publish) {
			if event, err := wire.Decode(message); err == nil {
				k.Receive(event)
			}
		},
	})
	if err != nil {
		return nil, err
	}
	unheard, err := conn.Publish(ctx, message)
	if err == nil && unheard {
		err = errors.New("no bridge listens: it is down, or runs without --issuer")
	}
	if err != nil {
		_ = conn.Close(ctx) // only to end it
		return nil, err
	}
	return conn, nil
}

// await also takes a late answer to an earlier sending of the same claim.
func (k *Keeper) await(ctx context.Context, id string, patience time.Duration) (*trust.Grant, error) {
	ctx, cancel := context.WithTimeout(ctx, patience+k.pause)
	defer cancel()
	var answer *wire.Event
	for answer == nil || len(k.answers) > 0 { // the newest counts
		select {
		case <-ctx.Done():
			return nil, errors.New("the hub does not answer")
		case event := <-k.answers:
			if event.ResourceID == id {
				answer = event
			}
		}
	}
	if answer.Action == wire.Refused {
		return nil, fmt.Errorf("the hub refuses: %w", answer.Refused())
	}
	grant := new(trust.Grant)
	return grant, json.Unmarshal(answer.Payload, grant)
}

// try makes sure that the broker and the new credentials trust each other, so that no slip on the hub can strand the edge.
func (k *Keeper) try(ctx context.Context, next held) error {
	ctx, cancel := context.WithTimeout(ctx, dialPatience)
	defer cancel()
	conn, err := broker.Try(ctx, next.config(k.config.Broker, pki.CertFile), broker.Options{Name: k.config.Cluster + "-trial"})
	if err != nil {
		return fmt.Errorf("the new ones do not connect: %w", err)
	}
	return conn.Close(ctx)
}
