package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// CheckLabels refuses what cannot be given to a cluster with --label.
func CheckLabels(given map[string]string) error {
	for _, ours := range []string{v1alpha1.SourceLabel, identity.TokenLabel} {
		if _, found := given[ours]; found {
			return fmt.Errorf("--label: the bridge sets %s itself", ours)
		}
	}
	return validation.ValidateLabels(given, field.NewPath("--label")).ToAggregate()
}

// CreateToken stores what a token allows.
func CreateToken(ctx context.Context, client *kube.Client, id string, spec identity.TokenSpec) error {
	err := client.Send(ctx, kube.Tokens, "", id, kube.Create, identity.Token{
		TypeMeta: metav1.TypeMeta{APIVersion: identity.APIVersion, Kind: kube.Tokens.Kind}, ObjectMeta: metav1.ObjectMeta{Name: id}, Spec: spec,
	})
	if apierrors.IsNotFound(err) {
		return errNoIdentities
	}
	return err
}

// RevokeToken deletes a token. The clusters that have joined with it stay.
func RevokeToken(ctx context.Context, client *kube.Client, id string) error {
	err := client.Send(ctx, kube.Tokens, "", id, kube.Delete, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no token %s: ocm-bridge token list shows them", id)
	}
	return err
}

// TokenTable lists the tokens as kubectl would.
func TokenTable(ctx context.Context, client *kube.Client, now time.Time) ([]byte, error) {
	tokens, err := kube.List(ctx, client, kube.Source[*identity.Token]{Resource: kube.Tokens, Decode: kube.JSON[identity.Token]})
	if apierrors.IsNotFound(err) {
		return nil, errNoIdentities
	} else if err == nil && len(tokens) == 0 {
		return []byte("No tokens found. Make one with ocm-bridge token create.\n"), nil
	}
	clusters, clustersErr := kube.List(ctx, client, kube.Source[*object]{Resource: kube.Clusters, LabelSelector: identity.TokenLabel, Decode: decode})
	records, recordsErr := kube.List(ctx, client, kube.Source[*identity.Edge]{Resource: kube.Identities, Decode: kube.JSON[identity.Edge]})
	if err := errors.Join(err, clustersErr, recordsErr); err != nil {
		return nil, err
	}
	used := map[string]sets.Set[string]{}
	for _, token := range tokens {
		used[token.Name] = sets.New[string]()
	}
	note := func(token, cluster string) {
		if used[token] != nil {
			used[token].Insert(cluster)
		}
	}
	for _, cluster := range clusters {
		note(cluster.Labels[identity.TokenLabel], cluster.Name)
	}
	for _, record := range records {
		note(record.Status.Token, record.Name)
	}

	var out bytes.Buffer
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "TOKEN\tSOURCE\tEXPIRES\tUSED\tACCEPTS\tLABELS")
	slices.SortFunc(tokens, func(a, b *identity.Token) int { return a.Spec.Expires.Compare(b.Spec.Expires.Time) })
	for _, t := range tokens {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d/%d\t%v\t%s\n", t.Name, printable(t.Spec.Source), expiryCell(t.Spec.Expires.Time, now),
			len(used[t.Name]), t.Spec.Uses, t.Spec.Accept, cmp.Or(printable(labels.Set(t.Spec.Labels).String()), "-"))
	}
	_ = table.Flush() // a buffer takes everything
	return out.Bytes(), nil
}
