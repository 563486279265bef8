package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

var errNoIdentities = errors.New("the hub lacks the CRDs for tokens and identities: run kubectl apply --server-side --force-conflicts -f deploy/crds")

func raced(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// Identity returns a name's record, which is new if the hub has none.
func Identity(ctx context.Context, client *kube.Client, name string) (*identity.Edge, error) {
	if err := wire.CheckName(name); err != nil {
		return nil, err
	}
	data, err := client.Get(ctx, kube.Identities, "", name)
	if apierrors.IsNotFound(err) {
		return identity.NewEdge(name), nil
	} else if err != nil {
		return nil, err
	}
	return kube.JSON[identity.Edge](data)
}

// editIdentity stores a record if edit says that it has changed it.
func editIdentity(ctx context.Context, client *kube.Client, name string, edit func(*identity.Edge) bool) (record *identity.Edge, err error) {
	err = retry.OnError(retry.DefaultBackoff, raced, func() (err error) {
		if record, err = Identity(ctx, client, name); err != nil || !edit(record) {
			return err
		}
		verb := kube.Update
		if record.UID == "" {
			verb = kube.Create
		}
		return client.Send(ctx, kube.Identities, "", name, verb, record)
	})
	if apierrors.IsNotFound(err) {
		err = errNoIdentities
	}
	return record, err
}

// RecordKey lets an enrolled edge return even if its certificate expires before it first connects. A key that is on record stays.
func RecordKey(ctx context.Context, client *kube.Client, name string, box int, key string) error {
	_, err := editIdentity(ctx, client, name, func(record *identity.Edge) bool {
		vacant := record.Box() == box && record.LiveKey() == ""
		if vacant {
			record.SetKey(key)
		}
		return vacant
	})
	if errors.Is(err, errNoIdentities) {
		return nil // such a hub renews nothing
	}
	return err
}

// HasIssuer reports whether a bridge of the source has ever run with an issuer.
func HasIssuer(ctx context.Context, client *kube.Client, source string) (bool, error) {
	_, err := client.Get(ctx, kube.Identities, "", identity.IssuerName(source))
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// Exists reports whether the hub has a cluster.
func Exists(ctx context.Context, client *kube.Client, name string) (bool, error) {
	cluster, err := findCluster(ctx, client, name)
	return cluster != nil, err
}

// Source returns the source id of a cluster.
func Source(ctx context.Context, client *kube.Client, name string) (string, error) {
	cluster, err := getCluster(ctx, client, name)
	if err != nil {
		return "", err
	} else if cluster == nil {
		return "", errNoCluster(name)
	}
	return cluster.source(), nil
}

// LockOut ends the present box's use of a name, and returns the number of the next.
func LockOut(ctx context.Context, client *kube.Client, name string) (box int, err error) {
	record, err := editIdentity(ctx, client, name, func(record *identity.Edge) bool {
		record.Spec.Box++
		return true
	})
	return record.Box(), err
}

// Unaccept stops the bridge from serving a cluster, if there is one.
func Unaccept(ctx context.Context, client *kube.Client, name string) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cluster, err := findCluster(ctx, client, name)
		if err != nil || cluster == nil || cluster.unlabelled() { // a klusterlet may serve that one
			return err
		}
		return setAccepted(ctx, client, cluster, false)
	})
}

// AwaitLockOut waits until a bridge has put the boxes before the given one on its broker's list.
func AwaitLockOut(ctx context.Context, client *kube.Client, name string, box int, patience time.Duration) error {
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		record, err := Identity(ctx, client, name)
		return err == nil && record.Status.LockedOut >= box, err
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("the old box of %s gets no more certificates, but no bridge has told the broker yet. The chart's does once it runs. "+
			"On a broker of your own, deny the user %s every topic, and give those of the cluster to %s", name, identity.Subject(name, box-1), identity.Subject(name, box))
	}
	return err
}
