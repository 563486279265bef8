// Package recording gives tests the recorded exchanges with OCM's stock work agent.
package recording

import (
	"embed"
	"encoding/json"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
)

//go:embed testdata/*.jsonl
var files embed.FS

// A Message is one recorded MQTT message.
type Message struct {
	*paho.Publish
	FromAgent bool
	At        time.Duration // since the exchange began
}

// Names lists the exchanges, such as "02-create".
func Names() []string {
	entries, _ := files.ReadDir("testdata") // embedded above
	var names []string
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".jsonl"))
	}
	return names
}

// Load returns the messages of one exchange.
func Load(t testing.TB, name string) []Message {
	t.Helper()
	text, err := files.ReadFile(path.Join("testdata", name+".jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	var messages []Message
	for line := range strings.Lines(string(text)) {
		var recorded struct {
			Dir, Topic, ContentType, Payload string
			Ms                               int
			UserProperties                   [][2]string
		}
		if err := json.Unmarshal([]byte(line), &recorded); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		properties := &paho.PublishProperties{ContentType: recorded.ContentType}
		for _, property := range recorded.UserProperties {
			properties.User.Add(property[0], property[1])
		}
		payload := strings.Replace(recorded.Payload, "<ELIDED 512000 x>", strings.Repeat("x", 512000), 1)
		messages = append(messages, Message{
			Publish:   &paho.Publish{Topic: recorded.Topic, Properties: properties, Payload: []byte(payload)},
			FromAgent: recorded.Dir == "from-agent",
			At:        time.Duration(recorded.Ms) * time.Millisecond,
		})
	}
	return messages
}
