package fanout

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ocm-mqtt-bridge/bridge/internal/removal"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// LetGo reports whether an expired work can be deleted without fan-out making it again.
// If not, a survey will soon store that it has expired, together with all others that have by then.
func (f *Controller) LetGo(ref *work.Work) bool {
	if !inOurPlace(ref) || f.ledgers.expired(*ref.Template).Has(ref.Namespace) {
		return true
	}
	f.surveys.AddAfter(*ref.Template, surveyDelay)
	return false
}

// inOurPlace reports whether a reference has the name that fan-out would give it, whoever made it.
func inOurPlace(ref *work.Work) bool {
	return ref != nil && ref.Template != nil && ref.Template.Name == ref.Name
}

// expiries brings the record of where a template has expired up to date.
func (f *Controller) expiries(template *work.Template, stored removal.Expiries, now time.Time) removal.Expiries {
	expired := sets.New[string]()
	if template.Spec.Expires() {
		for _, user := range f.Caches.Users(template.Reference()) {
			ref := f.Caches.References.Get(user.Cluster, user.Name)
			if inOurPlace(ref) && *ref.Template == template.Reference() && handlers.Served(f.Clusters.Get("", user.Cluster), f.Source) &&
				ref.Lifetime(template, now).Stage == work.Expired {
				expired.Insert(user.Cluster)
			}
		}
	}
	return stored.Binding(template.Has).With(template.Runs, expired, f.exists)
}

func (l *ledgers) expired(template v1alpha1.WorkReference) sets.Set[string] {
	return l.noted(template).expired
}
