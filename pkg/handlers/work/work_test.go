package work_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	finalized   = `,"finalizers":["` + v1alpha1.WorkFinalizer + `"]`
	terminating = `,"deletionTimestamp":"2026-01-01T00:00:00Z"`
	oneManifest = `{"workload":{"manifests":[{"kind":"ConfigMap","metadata":{"name":"web"}}]}}`
)

var workDecoder = work.Decoder{
	Specs:  &work.Specs{},
	Served: func(cluster string) bool { return cluster == "edge" },
	Cached: func(string, string) *work.Work { return nil },
}

// workJSON is generation 2 of a work. metadata holds more fields, each after a comma.
func workJSON(metadata, spec, status string) []byte {
	return fmt.Appendf(nil, `{"metadata":{"namespace":"edge","name":"web","uid":"u1","generation":2%s},"spec":%s,"status":%s}`, metadata, spec, status)
}

func decodeWork(t rapid.TB, data []byte) *work.Work {
	t.Helper()
	object, err := workDecoder.ManifestWork(data)
	if err != nil {
		t.Fatal(err)
	}
	return object
}

func offerOf(object *work.Work, packetLimit int) *work.Offer {
	offer, _ := work.Destination{ClusterUID: "00000000-0000-0000-0000-000000000000", MaxPacketSize: packetLimit}.Offers(object, nil)
	return offer
}

// specOfSize has one manifest that the agent counts as exactly that many bytes.
func specOfSize(bytes int) string {
	manifest := func(padding int) string {
		return `{"kind":"ConfigMap","metadata":{"name":"web"},"x":"` + strings.Repeat("x", padding) + `"}`
	}
	over := (&runtime.RawExtension{Raw: []byte(manifest(bytes))}).Size() - bytes
	return `{"workload":{"manifests":[` + manifest(bytes-over) + `]}}`
}

func TestWhatTheEdgeWouldDropIsRefusedWithItsLimit(t *testing.T) {
	for name, test := range map[string]struct {
		spec, workName, reason, mentions string
		packetLimit                      int
	}{
		"at the agent's limit":     {spec: specOfSize(512_000)},
		"one byte over it":         {spec: specOfSize(512_001), reason: v1alpha1.ReasonTooLarge, mentions: "512000"},
		"over the broker's limit":  {spec: specOfSize(140_000), packetLimit: 131_072, reason: v1alpha1.ReasonTooLarge, mentions: "131072"},
		"no manifests":             {spec: `{}`, reason: v1alpha1.ReasonNoManifests},
		"a manifest with no name":  {spec: `{"workload":{"manifests":[{"kind":"Job","metadata":{"generateName":"a-"}}]}}`, reason: v1alpha1.ReasonInvalidManifest},
		"manifests of a bad shape": {spec: `{"workload":{"manifests":7}}`, reason: v1alpha1.ReasonInvalidManifest},
		"the longest name":         {spec: oneManifest, workName: strings.Repeat("n", 188)},
		"a longer one":             {spec: oneManifest, workName: strings.Repeat("n", 189), reason: v1alpha1.ReasonNameTooLong, mentions: "188"},
	} {
		t.Run(name, func(t *testing.T) {
			object := decodeWork(t, workJSON(finalized, test.spec, "null"))
			if test.workName != "" {
				object.Name = test.workName
			}
			if test.packetLimit == 0 {
				test.packetLimit = 1 << 20
			}
			offer, got := offerOf(object, test.packetLimit), metav1.Condition{}
			if offer.Refusal != nil {
				got = *offer.Refusal
			}
			if got.Reason != test.reason || !strings.Contains(got.Message, test.mentions) || offer.Sendable() != (test.reason == "") {
				t.Errorf("got %q: %q, sendable: %t", got.Reason, got.Message, offer.Sendable())
			}
		})
	}
}

func TestEqualSpecsAreKeptOnceAndOnlyForServedClusters(t *testing.T) {
	first, second := decodeWork(t, workJSON("", oneManifest, "null")), decodeWork(t, workJSON(finalized, oneManifest, "null"))
	if first.Spec == nil || first.Spec != second.Spec {
		t.Error("two works with one spec hold two copies")
	}
	elsewhere := decodeWork(t, []byte(strings.Replace(string(workJSON("", oneManifest, "null")), `"edge"`, `"other"`, 1)))
	if elsewhere.Spec != nil {
		t.Error("the spec of a cluster that is not served was kept")
	}
}

func TestAnyMetadataGivesAnEventThatSurvivesTheRoundTrip(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("a<\n\x7f\u0085\ufffe"))),
		rapid.Map(rapid.IntRange(0, 40_000), func(n int) string { return strings.Repeat("<", n) }))
	spec := workDecoder.Specs.Of([]byte(oneManifest))
	rapid.Check(t, func(t *rapid.T) {
		annotations := rapid.MapOfN(rapid.StringMatching(`[a-z]{1,20}`), text, 0, 12).Draw(t, "annotations")
		annotations["plain"] = "two\nlines"
		longest := strings.Repeat("n", 63)
		object := work.New(metav1.ObjectMeta{
			Namespace: longest, Name: strings.Repeat("n", wire.MaxWorkName), UID: "00000000-0000-0000-0000-000000000000", Generation: 1 << 30,
			Labels: map[string]string{"team": "a"}, Annotations: annotations, Finalizers: []string{"example.com/foreign"},
		})
		object.Spec = spec
		offer := offerOf(object, 1<<20)
		event, err := offer.SpecEvent(wire.SpecResyncResponse, offer.Version, offer.WireRevision())
		if err != nil {
			t.Fatal(err)
		}
		event.Source = longest
		packet, err := event.Encode(wire.WorkTopics(longest).SourceEvents.For(longest))
		if err != nil || wire.PacketSize(packet) > offer.Bytes() {
			t.Fatalf("the packet has %d bytes, and the bound is %d (%v)", wire.PacketSize(packet), offer.Bytes(), err)
		}

		var received metav1.ObjectMeta
		if err := json.Unmarshal([]byte(event.Metadata), &received); err != nil {
			t.Fatal(err)
		}
		if echo, _ := json.Marshal(received); !wire.SafeText(string(echo)) || len(echo) > 32<<10 {
			t.Fatalf("the agent's echo of %d bytes would get it disconnected", len(echo))
		}
		if received.Labels["team"] != "a" || received.Annotations["plain"] != "two\nlines" || len(received.Finalizers) > 0 {
			t.Fatalf("the edge gets %+v", received)
		}
	})
}
