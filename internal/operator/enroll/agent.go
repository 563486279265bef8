package enroll

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
)

// DefaultWorkImage is the image of OCM's work agent.
const DefaultWorkImage = "quay.io/open-cluster-management/work:v1.3.1"

// Stock reports whether OCM's agent applies the edge's works.
func (s Settings) Stock() bool { return s.WorkAgent == edge.StockAgent }

// chooseAgent settles which agent applies the works, and refuses what that one cannot do.
func (e *Edge) chooseAgent(given, last, defaults Settings) error {
	if !e.First {
		last.WorkAgent = cmp.Or(last.WorkAgent, edge.StockAgent) // the first release knew no other
	}
	e.WorkAgent = cmp.Or(given.WorkAgent, last.WorkAgent, defaults.WorkAgent)
	e.Switched = !e.First && e.WorkAgent != last.WorkAgent
	e.WorkImage, e.FormerBroker = last.WorkImage, last.FormerBroker
	if last.Broker != "" && last.Broker != e.Broker {
		e.FormerBroker = last.Broker
	}
	switch {
	case !e.Stock() && given.WorkImage != "":
		return errors.New("--work-image is the image of OCM's work agent, which this edge would not run: add --work-agent stock, or leave it out")
	case e.Stock() && e.FormerBroker != "":
		return fmt.Errorf("%s was enrolled with the broker %s, and OCM's work agent would take %s for another hub: see \"Moving the broker\" in docs/operate.md",
			e.Name, e.FormerBroker, e.Broker)
	case e.Stock():
		e.WorkImage = cmp.Or(given.WorkImage, last.WorkImage, DefaultWorkImage)
	}
	return nil
}
