package delivery_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

var (
	siteTemplate = v1alpha1.WorkReference{Namespace: "templates", Name: site}
	errBehind    = errors.New("the cache is behind the hub")
)

// A modelHub is an API server, and the bridge's caches of it. The work called site is a reference.
type modelHub struct {
	clusterUID types.UID
	hub        map[string]*work.Work
	template   *work.Template
	strays     []v1alpha1.Stray // as the ManagedCluster names them
	specs      work.Specs
	serial     int

	cache          map[string]*work.Work
	watchLag       time.Duration
	watched        []watchEvent
	cachedTemplate *work.Template
	templateLag    time.Duration
	templateSeenAt time.Time // zero while the cache is current
}

type watchEvent struct {
	at      time.Time
	object  *work.Work
	deleted bool
}

func (w *world) names() []string { return slices.Sorted(maps.Keys(w.hub)) }

func (w *world) destination(template *work.Template) work.Destination {
	return work.Destination{
		ClusterUID: w.clusterUID, MaxPacketSize: packetLimit, TemplateNamespaces: []string{siteTemplate.Namespace},
		Template: func(string, string) *work.Template { return template },
		Placed:   func(*work.Template) bool { return false },
	}
}

// truth is a work as the hub has it.
func (w *world) truth(object *work.Work) *work.Offer {
	offer, _ := w.destination(w.template).Offers(object, nil)
	return offer
}

func (w *world) editTemplate(spec *work.Spec) {
	edited := &work.Template{Spec: spec, ObjectMeta: metav1.ObjectMeta{UID: "template", Generation: 1}}
	if w.template != nil {
		edited.Generation = w.template.Generation + 1
	}
	edited.Rollout.Head.Generation = edited.Generation
	w.template, w.templateSeenAt = edited, w.now.Add(w.templateLag)
}

func (w *world) seeTemplate() {
	w.cachedTemplate, w.templateSeenAt = w.template, time.Time{}
	w.changed(site)
}

// put stores a work as the API server would. The bridge hears of it by its watch.
func (w *world) put(object *work.Work) {
	w.serial++
	object.ResourceVersion = strconv.Itoa(w.serial)
	deleted := object.Terminating() && len(object.Finalizers) == 0
	if w.hub[object.Name] = object; deleted {
		delete(w.hub, object.Name)
	}
	w.watched = append(w.watched, watchEvent{w.now.Add(w.watchLag), object, deleted})
}

// watch takes the events that are due, by the rules of kube.Cache.
func (w *world) watch() {
	for len(w.watched) > 0 && !w.watched[0].at.After(w.now) {
		event := w.watched[0]
		w.watched = w.watched[1:]
		switch name, cached := event.object.Name, w.cache[event.object.Name]; {
		case event.deleted && cached != nil && cached.UID == event.object.UID:
			delete(w.cache, name)
			w.edge.HubDeleted(event.object, w.now)
		case !event.deleted && (cached == nil || resourceVersion(event.object) > resourceVersion(cached)):
			w.learn(event.object)
		}
	}
}

func resourceVersion(object *work.Work) int { return must(strconv.Atoi(object.ResourceVersion)) }

func (w *world) learn(object *work.Work) {
	w.cache[object.Name] = object
	w.changed(object.Name)
}

// refresh reads one work from the hub, as kube.Cache does.
func (w *world) refresh(name string) error {
	switch cached, live := w.cache[name], w.hub[name]; {
	case cached == nil && live == nil:
	case cached == nil || live == nil || cached.UID != live.UID:
		return errBehind
	default:
		w.learn(live)
	}
	return nil
}

// edit changes a copy of a work, since cached ones are never modified.
func (w *world) edit(name string, change func(*work.Work)) {
	object := *w.hub[name]
	change(&object)
	edited := work.New(object.ObjectMeta)
	edited.Spec, edited.Template, edited.Binding, edited.Status = object.Spec, object.Template, object.Binding, object.Status
	edited.DeleteSent = object.DeleteSent
	w.put(edited)
}

func (w *world) newUID() types.UID {
	w.serial++
	return types.UID(fmt.Sprint("uid-", w.serial))
}

// spec returns a spec with new content. extra holds more of its JSON fields.
func (w *world) spec(name, extra string) *work.Spec {
	w.serial++
	return w.specs.Of(fmt.Appendf(nil,
		`{"workload":{"manifests":[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"namespace":"app"},"data":{"v":"%d"}}]}%s}`,
		name, w.serial, extra))
}

func (w *world) create(name, extra string) {
	object := work.New(metav1.ObjectMeta{Namespace: cluster, Name: name, UID: w.newUID(), Generation: 1, CreationTimestamp: metav1.NewTime(w.now)})
	if name == site {
		object.Template = &siteTemplate
		w.editTemplate(w.spec(name, extra))
	} else {
		object.Spec = w.spec(name, extra)
	}
	w.put(object)
}

func (w *world) update(name, extra string) {
	if name == site {
		w.editTemplate(w.spec(name, extra))
	} else {
		w.edit(name, func(object *work.Work) { object.Spec, object.Generation = w.spec(name, extra), object.Generation+1 })
	}
}

func (w *world) delete(name string) {
	w.edit(name, func(object *work.Work) {
		object.DeletionTimestamp = &metav1.Time{Time: w.now}
		object.Generation++
	})
}
