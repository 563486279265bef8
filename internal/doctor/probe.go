package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	patience = 5 * time.Second
	// probeCluster cannot be a cluster's name, so no edge hears a probe and no bridge acts on one.
	// Our ACL gives every client the edge's topics of its own name, which lets the bridge play both ends.
	probeCluster = pki.BridgeName
)

var errSilence = errors.New("the broker took it, and it never arrived")

// A prober is a connection that recognises its own messages among the fleet's.
type prober struct {
	conn    *broker.Conn
	close   func()
	mark    []byte
	arrived chan string // topics
}

// connect makes one attempt.
func connect(ctx context.Context, config broker.Config, filters []string) (*prober, error) {
	p := &prober{mark: []byte("bridge doctor " + rand.Text()), arrived: make(chan string, 1)}
	outcome := make(chan error, 1)
	ctx, cancel := context.WithCancel(ctx)
	var err error
	p.conn, err = broker.Connect(ctx, config, broker.Options{
		Name: "doctor", Subscriptions: filters, ReceiveMaximum: math.MaxUint16,
		OnUp:   func() { offer(outcome, nil) },
		OnDown: func(err error) { offer(outcome, err) },
		OnMessage: func(message *paho.Publish) {
			if bytes.HasPrefix(message.Payload, p.mark) {
				offer(p.arrived, message.Topic)
			}
		},
	})
	if err == nil {
		select {
		case err = <-outcome:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		cancel()
		return nil, err
	}
	p.close = func() {
		_ = p.conn.Close(ctx) // the checks are over
		cancel()
	}
	return p, nil
}

func offer[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}

// roundTrip sends a packet of about size bytes as an edge would, and waits for it.
func (p *prober) roundTrip(ctx context.Context, topic wire.Topic, size int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	const slack = 16 // a longer packet has a longer length field
	message := &paho.Publish{Topic: topic.For(probeCluster), Payload: p.mark}
	message.Payload = append(bytes.Clone(p.mark), make([]byte, max(size-wire.PacketSize(message)-slack, 0))...)
	if _, err := p.conn.Publish(ctx, message); err != nil {
		return err
	}
	for {
		select {
		case topic := <-p.arrived:
			if topic == message.Topic {
				return nil
			}
		case <-ctx.Done():
			return errSilence
		}
	}
}
