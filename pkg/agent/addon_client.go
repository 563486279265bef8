package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	"open-cluster-management.io/api/client/addon/clientset/versioned"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/addon"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// firstSyncWait is how long a request waits for the hub's first list of add-ons.
const firstSyncWait = 5 * time.Second

var addOnResource = schema.GroupResource{Group: addonv1alpha1.GroupName, Resource: "managedclusteraddons"}

// AddOns returns OCM's generated add-on client, answered from the agent's store, so
// OCM's informers and listers work on it in v1alpha1 and v1beta1.
//
// ManagedClusterAddOns has Get, List, Watch, and Patch of the status subresource,
// which returns at once and reaches the hub when it can. Everything else is
// MethodNotSupported. Until the hub has sent its add-ons, requests wait a few
// seconds and are then ServiceUnavailable, because an empty list would be untrue.
func (a *Agent) AddOns() versioned.Interface {
	a.change(func() { a.addOns.used = true })
	config := &rest.Config{Host: "http://agent.invalid", QPS: -1}
	return must(versioned.NewForConfigAndClient(config, &http.Client{Transport: addOnServer{a}}))
}

// must is for calls that fail only by a mistake in this package.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// addOnServer answers the generated client's requests in memory.
type addOnServer struct{ *Agent }

var addOnPath = regexp.MustCompile(`^/apis/[^/]+/(v1alpha1|v1beta1)(?:/namespaces/([^/]*))?/managedclusteraddons(?:/([^/]+)(/.+)?)?$`)

// An addOnQuery is what a request is about.
type addOnQuery struct {
	kind      wire.Kind
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (q addOnQuery) matches(addOn *objects.AddOn) bool {
	return addOn != nil && cmp.Or(q.namespace, addOn.Namespace) == addOn.Namespace && q.labels.Matches(labels.Set(addOn.Labels)) &&
		q.fields.Matches(fields.Set{"metadata.name": addOn.Name, "metadata.namespace": addOn.Namespace})
}

// typeMeta names a type in the query's version.
func (q addOnQuery) typeMeta(kind string) metav1.TypeMeta {
	version := "/v1alpha1"
	if q.kind == wire.AddOnsV1beta1 {
		version = "/v1beta1"
	}
	return metav1.TypeMeta{APIVersion: addOnResource.Group + version, Kind: kind}
}

func (s addOnServer) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		defer request.Body.Close()
	}
	response := &http.Response{Request: request, StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	answer, err := s.answer(request)
	if err != nil {
		status := statusOf(err)
		answer, response.StatusCode = status, int(status.Code)
	}
	if stream, ok := answer.(io.ReadCloser); ok {
		response.Body = stream
		return response, nil
	}
	body, err := json.Marshal(answer)
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

func statusOf(err error) *metav1.Status {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		known = apierrors.NewBadRequest(err.Error())
	}
	status := known.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return &status
}

func (s addOnServer) answer(request *http.Request) (any, error) {
	path := addOnPath.FindStringSubmatch(request.URL.Path)
	if path == nil || request.Method != http.MethodGet && (request.Method != http.MethodPatch || path[4] != "/status") {
		return nil, apierrors.NewMethodNotSupported(addOnResource, strings.ToLower(request.Method)+" "+request.URL.Path)
	}
	name, parameters := path[3], request.URL.Query()
	query := addOnQuery{kind: wire.AddOns, namespace: path[2]}
	if path[1] == "v1beta1" {
		query.kind = wire.AddOnsV1beta1
	}
	var labelErr, fieldErr error
	query.labels, labelErr = labels.Parse(parameters.Get("labelSelector"))
	query.fields, fieldErr = fields.ParseAndTransformSelector(parameters.Get("fieldSelector"), func(field, value string) (string, string, error) {
		if field != "metadata.name" && field != "metadata.namespace" {
			return "", "", errors.New("field label not supported: " + field)
		}
		return field, value, nil
	})
	if err := cmp.Or(labelErr, fieldErr); err != nil {
		return nil, err
	}
	if err := s.awaitFirstSync(request.Context()); err != nil {
		return nil, err
	}

	switch {
	case request.Method == http.MethodPatch:
		return s.patch(request, query, name)
	case parameters.Get("watch") == "true":
		return s.watch(request.Context(), query, parameters)
	case name != "":
		s.mu.Lock()
		defer s.mu.Unlock()
		entry, err := s.find(query, name)
		if err != nil {
			return nil, err
		}
		return objects.AddOnAs(query.kind, entry.shown)
	}
	addOns, version := s.list(query)
	items := []metav1.Object{}
	for _, addOn := range addOns {
		item, err := objects.AddOnAs(query.kind, addOn)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []metav1.Object `json:"items"`
	}{query.typeMeta("ManagedClusterAddOnList"), metav1.ListMeta{ResourceVersion: strconv.Itoa(version)}, items}, nil
}

func (s addOnServer) awaitFirstSync(ctx context.Context) error {
	select {
	case <-s.addOns.complete:
		return nil
	case <-ctx.Done():
	case <-time.After(firstSyncWait):
	}
	return apierrors.NewServiceUnavailable("the hub has not sent the cluster's add-ons yet: the broker or the bridge is down, or the cluster is not accepted")
}

// find needs the lock.
func (s addOnServer) find(query addOnQuery, name string) (*addOnEntry, error) {
	if entry := s.addOns.byName[name]; entry != nil && query.matches(entry.shown) {
		return entry, nil
	}
	return nil, apierrors.NewNotFound(addOnResource, name)
}

// list returns the matching add-ons by name, and the store's version.
func (s addOnServer) list(query addOnQuery) (addOns []*objects.AddOn, version int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.addOns.byName)) {
		if shown := s.addOns.byName[name].shown; query.matches(shown) {
			addOns = append(addOns, shown)
		}
	}
	return addOns, s.addOns.version
}

func (s addOnServer) patch(request *http.Request, query addOnQuery, name string) (result metav1.Object, err error) {
	patch, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	s.change(func() {
		var entry *addOnEntry
		if entry, err = s.find(query, name); err != nil {
			return
		}
		var updated *objects.AddOn
		updated, err = patched(entry.shown, query.kind, types.PatchType(request.Header.Get("Content-Type")), patch)
		if err == nil && !request.URL.Query().Has("dryRun") {
			err = s.addOns.edit(entry, updated.Status)
			updated = entry.shown
		}
		if err == nil {
			result, err = objects.AddOnAs(query.kind, updated)
		}
	})
	return result, err
}

// patched applies a patch, and holds the result to the rules that the bridge will.
func patched(addOn *objects.AddOn, kind wire.Kind, patchType types.PatchType, patch []byte) (*objects.AddOn, error) {
	object, err := objects.AddOnAs(kind, addOn)
	if err != nil {
		return nil, err
	}
	document := must(json.Marshal(object))
	switch patchType {
	case types.MergePatchType:
		document, err = jsonpatch.MergePatch(document, patch)
	case types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(patch); err == nil {
			document, err = operations.Apply(document)
		}
	default:
		err = &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusUnsupportedMediaType,
			Reason: metav1.StatusReasonUnsupportedMediaType, Message: "use a JSON patch or a merge patch"}}
	}
	if err != nil {
		return nil, err
	}
	updated, err := addon.MergeStatus(addOn, kind, document, time.Now())
	if errors.Is(err, wire.ErrOutdated) {
		return nil, apierrors.NewConflict(addOnResource, addOn.Name, err)
	} else if err != nil {
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusUnprocessableEntity,
			Reason: metav1.StatusReasonInvalid, Message: err.Error()}}
	}
	return updated, nil
}
