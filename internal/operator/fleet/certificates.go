package fleet

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
)

// Whether an edge has the issuer's CAs.
const (
	CACurrent     = "Current"
	CALacksBundle = "LacksBundle"
	CAOldSigner   = "OldSigner" // it has the bundle, and a certificate from an earlier CA
)

// Credentials is what the hub knows of an edge's certificate. It is zero if the edge does not renew.
type Credentials struct {
	Expires time.Time `json:"certificateExpires,omitzero"`
	CA      string    `json:"ca,omitempty"`
}

// credentialsOf also returns what is wrong with them.
func (v *View) credentialsOf(cluster *object, now time.Time) (c Credentials, problem string) {
	record, issuer := v.identities.Get("", cluster.Name), v.identities.Get("", identity.IssuerName(cluster.source()))
	switch {
	case record.Box() > 0 && record.LiveKey() == "" && !strings.HasPrefix(cluster.Annotations.Applicant, identity.Subject(cluster.Name, record.Box())+" "):
		return c, "its edge has been revoked: ocm-bridge replace gives it a new one"
	case record.LiveKey() == "" || record.Status.Bundle == "":
		return c, ""
	case issuer == nil:
	case record.Status.Bundle != issuer.Status.Bundle:
		c.CA = CALacksBundle
	case record.Status.Signer != issuer.Status.Signer:
		c.CA = CAOldSigner
	default:
		c.CA = CACurrent
	}
	if c.Expires = record.Status.Expires.Time; !c.Expires.IsZero() && now.After(c.Expires) {
		problem = "its certificate has expired, and it gets another when it returns"
	}
	return c, problem
}

func expiryCell(expires, now time.Time) string {
	switch {
	case expires.IsZero():
		return "-"
	case now.After(expires):
		return "expired"
	default:
		return "in " + duration.HumanDuration(expires.Sub(now))
	}
}

func (c Cluster) agentCell() string {
	if c.AgentVersion != "" && !c.AppliesWorks {
		return c.AgentVersion + "+stock"
	}
	return cmp.Or(c.AgentVersion, "-")
}

// caSummary is empty unless a new CA is on its way.
func (r Report) caSummary() string {
	counts := map[string]int{}
	for _, cluster := range r.Clusters {
		counts[cluster.CA]++
	}
	if counts[CALacksBundle]+counts[CAOldSigner] == 0 {
		return ""
	}
	return fmt.Sprintf("\nThe CA is being replaced. Clusters that lack the new bundle: %d. With a certificate from an earlier CA: %d. That do not renew: %d.\n",
		counts[CALacksBundle], counts[CAOldSigner], counts[""])
}
