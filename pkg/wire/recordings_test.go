package wire

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/recording"
)

func eachRecorded(t *testing.T, check func(*testing.T, recording.Message, *Event)) {
	for _, name := range recording.Names() {
		t.Run(name, func(t *testing.T) {
			for _, m := range recording.Load(t, name) {
				e, err := Decode(m.Publish)
				if err != nil {
					t.Fatal(err)
				}
				check(t, m, e)
			}
		})
	}
}

// meaningful lists the properties that the other side acts on.
func meaningful(m *paho.Publish) (properties []string) {
	for _, p := range m.Properties.User {
		if p.Value != "" && !slices.Contains([]string{"ce-id", "ce-time", "ce-logtracing"}, p.Key) {
			properties = append(properties, p.Key+"="+p.Value)
		}
	}
	slices.Sort(properties)
	return properties
}

func TestRecordedEventsEncodeBackToWhatWasSent(t *testing.T) {
	eachRecorded(t, func(t *testing.T, m recording.Message, e *Event) {
		if strings.Contains(m.Properties.ContentType, "cloudevents") {
			return // structured mode is read, never written
		}
		encoded, err := e.Encode(m.Topic)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := meaningful(encoded), meaningful(m.Publish); !slices.Equal(got, want) {
			t.Errorf("the properties are\n%q, want\n%q", got, want)
		}
		if string(encoded.Payload) != string(m.Payload) || len(m.Payload) > 0 && encoded.Properties.ContentType != m.Properties.ContentType {
			t.Errorf("the payload is %q %.200s, want %q %.200s", encoded.Properties.ContentType, encoded.Payload, m.Properties.ContentType, m.Payload)
		}
	})
}

func TestStatusHashEqualsTheStockAgents(t *testing.T) {
	checked := 0
	eachRecorded(t, func(t *testing.T, _ recording.Message, e *Event) {
		if e.StatusHash == "" {
			return
		}
		var status BundleStatus
		if err := Unmarshal(e.Payload, &status); err != nil {
			t.Fatal(err)
		}
		if got, err := StatusHash(status.WorkStatus()); got != e.StatusHash {
			t.Errorf("the hash of %s is %s (%v), want %s", e.Payload, got, err, e.StatusHash)
		}
		checked++
	})
	if checked != 88 {
		t.Errorf("only %d statuses were checked", checked)
	}
}

func TestEverythingTheStockAgentSentIsWithinTheLimits(t *testing.T) {
	eachRecorded(t, func(t *testing.T, m recording.Message, e *Event) {
		if !m.FromAgent {
			return
		}
		if _, err := DecodeFromEdge(e.Cluster, m.Publish); err != nil {
			t.Error(err)
		}
		if e.Action == SpecResyncRequest {
			var request SpecResync
			if err := Unmarshal(e.Payload, &request); err != nil || len(request.Versions) != strings.Count(string(e.Payload), "resourceID") {
				t.Errorf("%s reads as %v (%v)", e.Payload, request, err)
			}
		}
	})
}

func TestStructuredModeReadsLikeBinaryMode(t *testing.T) {
	got, err := Decode(recording.Load(t, "16-structured-mode")[0].Publish)
	if err != nil {
		t.Fatal(err)
	}
	want := &Event{
		Kind: Works, Action: SpecCreate, Source: "hub", Cluster: "edge1",
		ResourceID: "b672bb61-e91d-4304-a5e8-cd9deee3de8b", ResourceVersion: "1", Metadata: `{"name":"struct"}`,
		Payload: []byte(`{"manifests":[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"struct","namespace":"app"},"data":{"v":"1"}}]}`),
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v with %s", got, got.Payload)
	}
}
