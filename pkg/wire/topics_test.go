package wire

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
)

func TestTopicNamesItsCluster(t *testing.T) {
	filter := WorkTopics("hub").AgentEvents
	for topic, want := range map[string]string{
		"sources/hub/clusters/edge1/agentevents":      "edge1",
		"sources/hub/clusters/agentevents":            "",
		"sources/hub/clusters//agentevents":           "",
		"sources/hub/clusters/a/b/agentevents":        "",
		"sources/hub/clusters/+/agentevents":          "",
		"sources/hub/clusters/Edge1/agentevents":      "",
		"sources/hub/clusters/edge1/sourceevents":     "",
		"sources/hub/clusters/edge1/agentevents/more": "",
		"sources/hub2/clusters/edge1/agentevents":     "",
	} {
		if got, ok := filter.Cluster(topic); got != want || ok != (want != "") {
			t.Errorf("%s names %q, %v; want %q", topic, got, ok, want)
		}
	}
	if got, ok := Topic("").Cluster("edge1"); ok {
		t.Errorf("a topic that is not configured names %q", got)
	}
}

func TestEveryValidNameRoundTrips(t *testing.T) {
	name := rapid.StringMatching(`[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?`)
	rapid.Check(t, func(t *rapid.T) {
		source, cluster := name.Draw(t, "source"), name.Draw(t, "cluster")
		works := WorkTopics(source)
		if err := works.CheckForSource(source); err != nil || works.Source() != source {
			t.Fatalf("the topics name the source %q: %v", works.Source(), err)
		}
		for _, filter := range []Topic{works.AgentEvents, works.AgentBroadcast, RegistrationTopics(source).AgentEvents} {
			if got, _ := filter.Cluster(filter.For(cluster)); got != cluster {
				t.Fatalf("%s gives %q", filter.For(cluster), got)
			}
		}
	})
}

func TestTopicsThatCannotServeAFleetAreExplained(t *testing.T) {
	for _, test := range []struct {
		change func(*Topics)
		want   string
	}{
		{func(t *Topics) { t.SourceEvents = "fleets/hub/consumers/+/sourceevents" }, ""},
		{func(t *Topics) { t.SourceBroadcast, t.AgentBroadcast = "", "" }, ""},
		{func(t *Topics) { t.AgentEvents = "" }, "topics.agentEvents"},
		{func(t *Topics) { t.SourceEvents = "sources/hub/clusters/edge1/sourceevents" }, "WORD/hub/WORD/+/sourceevents"},
		{func(t *Topics) { t.AgentEvents = "sources/other/clusters/+/agentevents" }, `source "hub"`},
		{func(t *Topics) { t.AgentEvents = "sources/+/clusters/+/agentevents" }, "topics.agentEvents"},
		{func(t *Topics) { t.AgentEvents = "$share/g/sources/hub/clusters/+/agentevents" }, "shared subscription"},
		{func(t *Topics) { t.AgentBroadcast = "#" }, "topics.agentBroadcast"},
	} {
		topics := WorkTopics("hub")
		test.change(&topics)
		if err := topics.CheckForSource("hub"); (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: the error is %v, want %q", topics, err, test.want)
		}
	}
}

// An accepted topic must be exactly that of one cluster, whose name can be a namespace.
func FuzzTopicCluster(f *testing.F) {
	filters := []Topic{WorkTopics("hub").AgentEvents, WorkTopics("hub").AgentBroadcast}
	for _, cluster := range []string{"edge1", "", "a/b", "+", "-", strings.Repeat("a", 64)} {
		f.Add(filters[0].For(cluster), cluster)
	}
	f.Fuzz(func(t *testing.T, topic, name string) {
		valid := func(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }
		for _, filter := range filters {
			if cluster, ok := filter.Cluster(topic); ok && (filter.For(cluster) != topic || !valid(cluster)) {
				t.Fatalf("%q was taken for the topic of %q", topic, cluster)
			}
			if cluster, ok := filter.Cluster(filter.For(name)); ok != valid(name) || ok && cluster != name {
				t.Fatalf("the topic of %q names %q, %v", name, cluster, ok)
			}
		}
	})
}
