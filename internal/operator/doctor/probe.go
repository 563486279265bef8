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
	// Our ACL gives every client the edge's topics of its own name, which lets the bridge play both ends.
	probeCluster = pki.BridgeName
)

var errSilence = errors.New("the broker took it, and it never arrived")

// A prober is a connection that recognises its own messages among the fleet's.
type prober struct {
	conn    *broker.Conn
	mark    []byte
	arrived chan string // topics
}

// connect makes one attempt.
func connect(ctx context.Context, config broker.Config, filters []string) (*prober, error) {
	p := &prober{mark: []byte("bridge doctor " + rand.Text()), arrived: make(chan string, 1)}
	var err error
	p.conn, err = broker.Try(ctx, config, broker.Options{
		Name: "doctor", Subscriptions: filters, ReceiveMaximum: math.MaxUint16,
		OnMessage: func(message *paho.Publish) {
			if bytes.HasPrefix(message.Payload, p.mark) {
				offer(p.arrived, message.Topic)
			}
		},
	})
	return p, err
}

func (p *prober) close(ctx context.Context) {
	_ = p.conn.Close(ctx) // the checks are over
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
