package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/url"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

// watch returns a stream of watch events. Each watch reads the store's history
// at its own pace, so a slow one holds up nothing.
func (s addOnServer) watch(ctx context.Context, query addOnQuery, parameters url.Values) (io.ReadCloser, error) {
	version, err := strconv.Atoi(cmp.Or(parameters.Get("resourceVersion"), "0"))
	if err != nil {
		return nil, err
	}
	var initial []*objects.AddOn
	streamsList := parameters.Get("sendInitialEvents") == "true"
	if version == 0 || streamsList {
		initial, version = s.list(query)
	}
	ctx, stop := context.WithCancel(ctx)
	if seconds, _ := strconv.Atoi(parameters.Get("timeoutSeconds")); seconds > 0 {
		timeout := time.AfterFunc(time.Duration(seconds)*time.Second, stop)
		context.AfterFunc(ctx, func() { timeout.Stop() })
	}
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { _ = writer.Close() })

	// Writing fails only once ctx has ended.
	encoder := json.NewEncoder(writer)
	emit := func(eventType watch.EventType, object any) {
		_ = encoder.Encode(map[string]any{"type": eventType, "object": object})
	}
	emitAddOn := func(eventType watch.EventType, addOn *objects.AddOn) {
		if object, err := objects.AddOnAs(query.kind, addOn); err != nil {
			emit(watch.Error, statusOf(err))
		} else {
			emit(eventType, object)
		}
	}
	go func() {
		defer stop()
		for _, addOn := range initial {
			emitAddOn(watch.Added, addOn)
		}
		if streamsList {
			emit(watch.Bookmark, metav1.PartialObjectMetadata{TypeMeta: query.typeMeta("ManagedClusterAddOn"), ObjectMeta: metav1.ObjectMeta{
				ResourceVersion: strconv.Itoa(version), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
			}})
		}
		for ctx.Err() == nil {
			changes, more, err := s.changesAfter(version)
			if err != nil {
				emit(watch.Error, statusOf(err))
				return
			}
			version += len(changes)
			for _, change := range changes {
				switch was, is := query.matches(change.before), !change.gone && query.matches(change.after); {
				case was && is:
					emitAddOn(watch.Modified, change.after)
				case is:
					emitAddOn(watch.Added, change.after)
				case was:
					emitAddOn(watch.Deleted, change.after)
				}
			}
			select {
			case <-more:
			case <-ctx.Done():
			}
		}
	}()
	return watchStream{reader, stop}, nil
}

type watchStream struct {
	io.Reader
	stop func()
}

func (w watchStream) Close() error { w.stop(); return nil }

// changesAfter returns the changes since version, and a channel that is closed at the next one.
func (s addOnServer) changesAfter(version int) ([]addOnChange, <-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	history, missed := s.addOns.history, s.addOns.version-version
	if missed < 0 || missed > len(history) {
		return nil, nil, apierrors.NewResourceExpired("the store has no history from resourceVersion " + strconv.Itoa(version))
	}
	return slices.Clone(history[len(history)-missed:]), s.addOns.changed, nil
}
