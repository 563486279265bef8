package wire

import (
	"context"
	"fmt"
	"strconv"
	"time"

	mqtt "github.com/cloudevents/sdk-go/protocol/mqtt_paho/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
	"github.com/eclipse/paho.golang/paho"
	"github.com/google/uuid"
)

// An Event is one CloudEvent with OCM's extensions. Empty fields are left out on the wire.
type Event struct {
	Kind   Kind
	Action Action
	Source string // the sender's id

	Cluster         string
	OriginalSource  string // the source that owns the object
	ResourceID      string // the object's UID
	ResourceVersion string // a work's generation; the resourceVersion of other kinds
	Metadata        string // a work's ObjectMeta as JSON
	StatusHash      string
	SequenceID      int64     // rises with the edge's clock
	DeletedAt       time.Time // makes the event a delete, whatever its action
	Refusal         string    // our own extension: why the hub refused an edge's request

	Payload []byte // JSON
}

func (e *Event) textExtensions() map[string]*string {
	return map[string]*string{
		"clustername":     &e.Cluster,
		"originalsource":  &e.OriginalSource,
		"resourceid":      &e.ResourceID,
		"resourceversion": &e.ResourceVersion,
		"metadata":        &e.Metadata,
		"statushash":      &e.StatusHash,
		"refusal":         &e.Refusal,
	}
}

// Encode renders the event as an MQTT message in binary mode.
func (e *Event) Encode(topic string) (*paho.Publish, error) {
	extensions := map[string]any{}
	for name, value := range e.textExtensions() {
		if *value != "" {
			extensions[name] = *value
		}
	}
	if e.SequenceID != 0 {
		extensions["sequenceid"] = strconv.FormatInt(e.SequenceID, 10)
	}
	if !e.DeletedAt.IsZero() {
		extensions["deletiontimestamp"] = types.FormatTime(e.DeletedAt)
	}
	envelope := event.Event{Context: &event.EventContextV1{Extensions: extensions}, DataEncoded: e.Payload}
	envelope.SetID(uuid.NewString())
	envelope.SetSource(e.Source)
	envelope.SetType(string(e.Kind) + "." + string(e.Action))
	if e.Payload != nil {
		envelope.SetDataContentType(event.ApplicationJSON)
	}
	message := &paho.Publish{Topic: topic}
	if err := mqtt.WritePubMessage(context.Background(), binding.ToMessage(&envelope), message); err != nil {
		return nil, fmt.Errorf("encoding a %s event: %w", e.Kind.Label(), err)
	}
	return message, nil
}

// Decode reads an MQTT message in binary or structured mode.
func Decode(message *paho.Publish) (*Event, error) {
	envelope, err := binding.ToEvent(context.Background(), mqtt.NewMessage(message))
	if err == nil {
		err = envelope.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: not a CloudEvent: %.200s", ErrMalformed, err.Error())
	}
	e := &Event{Source: envelope.Source(), Payload: envelope.Data()}
	if e.Kind, e.Action, err = parseType(envelope.Type()); err != nil {
		return nil, err
	}
	fields := e.textExtensions()
	for name, value := range envelope.Extensions() {
		text, err := types.Format(value)
		switch field := fields[name]; {
		case err != nil:
		case field != nil:
			*field = text
		case name == "sequenceid":
			e.SequenceID, err = strconv.ParseInt(text, 10, 64)
		case name == "deletiontimestamp":
			e.DeletedAt, err = types.ParseTime(text)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: extension %.40q has the value %.40q", ErrMalformed, name, text)
		}
	}
	return e, nil
}
