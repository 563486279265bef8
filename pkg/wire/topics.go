// Package wire is Open Cluster Management's CloudEvents format on MQTT:
// topics, the envelope and the payloads. It does no I/O.
package wire

import (
	"fmt"
	"regexp"
	"strings"
)

// A Topic is an MQTT filter whose only wildcard, "+", stands for the cluster.
type Topic string

// For returns the topic of one cluster.
func (t Topic) For(cluster string) string {
	return strings.Replace(string(t), "+", cluster, 1)
}

// Cluster returns the cluster that topic belongs to. This is the only source of
// an edge's identity, because topics are all that a broker's ACL guards.
func (t Topic) Cluster(topic string) (string, bool) {
	prefix, suffix, wild := strings.Cut(string(t), "+")
	rest, hasPrefix := strings.CutPrefix(topic, prefix)
	cluster, hasSuffix := strings.CutSuffix(rest, suffix)
	if !wild || !hasPrefix || !hasSuffix || CheckName(cluster) != nil {
		return "", false
	}
	return cluster, true
}

// Topics is the topics block of OCM's MQTT config file.
type Topics struct {
	SourceEvents    Topic `yaml:"sourceEvents"`
	AgentEvents     Topic `yaml:"agentEvents"`
	SourceBroadcast Topic `yaml:"sourceBroadcast,omitempty"`
	AgentBroadcast  Topic `yaml:"agentBroadcast,omitempty"`
}

// WorkTopics returns the default topics that carry works.
func WorkTopics(source string) Topics {
	return Topics{
		SourceEvents:    Topic("sources/" + source + "/clusters/+/sourceevents"),
		AgentEvents:     Topic("sources/" + source + "/clusters/+/agentevents"),
		SourceBroadcast: Topic("sources/" + source + "/sourcebroadcast"),
		AgentBroadcast:  "clusters/+/agentbroadcast",
	}
}

// RegistrationTopics returns the topics that carry clusters, leases and add-ons.
func RegistrationTopics(source string) Topics {
	return Topics{
		SourceEvents: Topic("sources/" + source + "/registrations/+/sourceevents"),
		AgentEvents:  Topic("sources/" + source + "/registrations/+/agentevents"),
	}
}

// JoinTopics returns the topics of edges that have no valid certificate. Here "+" stands for a random MQTT client id.
func JoinTopics(source string) Topics {
	return Topics{
		SourceEvents: Topic("sources/" + source + "/joins/+/sourceevents"),
		AgentEvents:  Topic("sources/" + source + "/joins/+/agentevents"),
	}
}

// Source returns the source id that the topics name.
func (t Topics) Source() string {
	_, rest, _ := strings.Cut(string(t.SourceEvents), "/")
	source, _, _ := strings.Cut(rest, "/")
	return source
}

// CheckForSource reports why a source could not serve a fleet on these topics.
func (t Topics) CheckForSource(source string) error {
	for _, topic := range []struct {
		key, shape string
		value      Topic
		optional   bool
	}{
		{"sourceEvents", "WORD/" + source + "/WORD/+/sourceevents", t.SourceEvents, false},
		{"agentEvents", "WORD/" + source + "/WORD/+/agentevents", t.AgentEvents, false},
		{"sourceBroadcast", "WORD/" + source + "/sourcebroadcast", t.SourceBroadcast, true},
		{"agentBroadcast", "WORD/+/agentbroadcast", t.AgentBroadcast, true},
	} {
		pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(topic.shape), "WORD", "[a-z]+") + "$"
		switch {
		case topic.optional && topic.value == "":
		case strings.HasPrefix(string(topic.value), "$share/"):
			return fmt.Errorf("topics.%s is a shared subscription, which breaks the order of events: drop the $share/GROUP/ prefix", topic.key)
		case !regexp.MustCompile(pattern).MatchString(string(topic.value)):
			return fmt.Errorf("topics.%s is %q, but source %q needs the form %s", topic.key, topic.value, source, topic.shape)
		}
	}
	return nil
}

// CheckName reports why name cannot be a cluster name or a source id. Both are
// topic levels and label values, and a cluster's name is also a namespace.
func CheckName(name string) error {
	outside := func(r rune) bool { return r != '-' && (r < 'a' || r > 'z') && (r < '0' || r > '9') }
	if name == "" || len(name) > 63 || name[0] == '-' || name[len(name)-1] == '-' || strings.ContainsFunc(name, outside) {
		return fmt.Errorf("%.80q is not a valid name: use at most 63 lowercase letters, digits and inner dashes", name)
	}
	return nil
}
