package wire

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
)

func TestDecodingIsBoundedWhereverTheEntriesHide(t *testing.T) {
	list := func(entry string, count int) string {
		return `{"list":[` + strings.Repeat(entry+",", count-1) + entry + `]}`
	}
	full := func(entry string) string { return list(entry, (MaxEventBytes-1000)/(len(entry)+1)) }
	binary := func(payload, metadata string, properties int) *paho.Publish {
		message, err := (&Event{Kind: Works, Action: StatusUpdate, Source: "agent", Metadata: metadata, Payload: []byte(payload)}).Encode("topic")
		if err != nil {
			t.Fatal(err)
		}
		for i := range properties {
			message.Properties.User.Add(fmt.Sprint("ce-x", i), "")
		}
		return message
	}
	structured := func(fields string) *paho.Publish {
		return &paho.Publish{
			Properties: &paho.PublishProperties{ContentType: "application/cloudevents+json"},
			Payload:    []byte(`{"specversion":"1.0","id":"1","source":"agent","type":"works.status.update_request",` + fields + `}`),
		}
	}
	dense := list("{}", 2000)
	for name, test := range map[string]struct {
		message *paho.Publish
		want    error
	}{
		"the smallest feedback values": {binary(full(`{"name":"a","fieldValue":{"type":"Integer","integer":1}}`), "", 0), nil},
		"a full resync request":        {binary(full(`{"resourceID":"0b1d6c5e-0000-4000-8000-000000000000","resourceVersion":1}`), "", 0), nil},
		"commas in a message":          {binary(`{"message":"\"[`+strings.Repeat(",", 5000)+`"}`, "", 0), nil},
		"structured mode":              {structured(`"data":` + list("{}", 100)), nil},
		"empty entries":                {binary(full("{}"), "", 0), ErrOversize},
		"null entries":                 {binary(full("null"), "", 0), ErrOversize},
		"many short lists":             {binary(list(list("{}", 50), 50), "", 0), ErrOversize},
		"metadata":                     {binary("{}", dense, 0), ErrOversize},
		"deep metadata":                {binary("{}", strings.Repeat("[", 33), 0), ErrTooDeep},
		"user properties":              {binary("{}", "", MaxAttributes), ErrOversize},
		"structured data":              {structured(`"data":` + dense), ErrOversize},
		"structured base64":            {structured(`"data_base64":"` + base64.StdEncoding.EncodeToString([]byte(dense)) + `"`), ErrOversize},
		"structured metadata":          {structured(fmt.Sprintf(`"metadata":%q`, dense)), ErrOversize},
		"long structured metadata":     {structured(fmt.Sprintf(`"metadata":%q`, strings.Repeat(" ", 1<<16))), ErrOversize},
		"structured extensions":        {structured(strings.Repeat(`"x":1,`, MaxAttributes) + `"y":1`), ErrOversize},
	} {
		if _, err := DecodeFromEdge("edge1", test.message); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}
