package testbed

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
)

type builtinStore struct {
	*registry.Store
	shortNames []string
}

func (s builtinStore) ShortNames() []string { return s.shortNames }

// serveRevisions adds ControllerRevisions to an embedded server.
func serveRevisions(server *genericserver.GenericAPIServer, etcd genericoptions.EtcdOptions) error {
	group, _, err := newBuiltinGroup(etcd, revisions)
	if err != nil {
		return err
	}
	return server.InstallAPIGroup(group)
}

// serveCore adds Namespaces, ConfigMaps and Secrets to an embedded server. An object
// needs its namespace, and goes with it: at once, where a cluster takes some seconds.
func serveCore(server *genericserver.GenericAPIServer, etcd genericoptions.EtcdOptions) error {
	group, stores, err := newBuiltinGroup(etcd, namespaces, configMaps, secrets)
	if err != nil {
		return err
	}
	spaces, contents := stores[0], stores[1:]
	for _, store := range contents {
		store.BeginCreate = func(ctx context.Context, _ runtime.Object, _ *metav1.CreateOptions) (registry.FinishFunc, error) {
			_, err := spaces.Get(request.WithNamespace(ctx, ""), request.NamespaceValue(ctx), &metav1.GetOptions{})
			return func(context.Context, bool) {}, err
		}
	}
	spaces.AfterDelete = func(namespace runtime.Object, options *metav1.DeleteOptions) {
		ctx := request.WithNamespace(context.Background(), namespace.(metav1.Object).GetName())
		for _, store := range contents {
			// It fails only while the server stops.
			_, _ = store.DeleteCollection(ctx, rest.ValidateAllObjectFunc, &metav1.DeleteOptions{DryRun: options.DryRun}, &internalversion.ListOptions{})
		}
	}
	return server.InstallLegacyAPIGroup(genericserver.DefaultLegacyAPIPrefix, group)
}

// newBuiltinGroup stores kinds of one group and version, and returns their stores in that order.
func newBuiltinGroup(etcd genericoptions.EtcdOptions, kinds ...builtinKind) (*genericserver.APIGroupInfo, []*registry.Store, error) {
	version, codecs := kinds[0].GroupVersion(), serializer.NewCodecFactory(builtinScheme)
	etcd.StorageConfig.Codec = codecs.LegacyCodec(version)
	options := &generic.StoreOptions{
		RESTOptions: etcd.CreateRESTOptionsGetter(&genericoptions.SimpleStorageFactory{StorageConfig: etcd.StorageConfig}, nil),
		AttrFunc:    selectableFields,
	}
	var stores []*registry.Store
	served := map[string]rest.Storage{}
	for _, kind := range kinds {
		store := &registry.Store{
			NewFunc: kind.object.DeepCopyObject, NewListFunc: kind.list.DeepCopyObject,
			CreateStrategy: kind, UpdateStrategy: kind, DeleteStrategy: kind,
			DefaultQualifiedResource:  kind.GroupResource(),
			SingularQualifiedResource: schema.GroupResource{Group: kind.Group, Resource: strings.TrimSuffix(kind.Resource, "s")},
			TableConvertor:            rest.NewDefaultTableConvertor(kind.GroupResource()),
		}
		if err := store.CompleteWithOptions(options); err != nil {
			return nil, nil, err
		}
		stores, served[kind.Resource] = append(stores, store), builtinStore{store, kind.shortNames}
	}
	group := genericserver.NewDefaultAPIGroupInfo(version.Group, builtinScheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[version.Version] = served
	return &group, stores, nil
}
