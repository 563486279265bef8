package testbed

import (
	"context"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/names"
)

// A builtinKind is a kind of Kubernetes' own that the embedded server serves. It is also the kind's REST strategy.
type builtinKind struct {
	schema.GroupVersionResource
	shortNames   []string
	object, list runtime.Object
}

var (
	namespaces = builtinKind{corev1.SchemeGroupVersion.WithResource("namespaces"), []string{"ns"}, &corev1.Namespace{}, &corev1.NamespaceList{}}
	configMaps = builtinKind{corev1.SchemeGroupVersion.WithResource("configmaps"), []string{"cm"}, &corev1.ConfigMap{}, &corev1.ConfigMapList{}}
	secrets    = builtinKind{corev1.SchemeGroupVersion.WithResource("secrets"), nil, &corev1.Secret{}, &corev1.SecretList{}}
	revisions  = builtinKind{appsv1.SchemeGroupVersion.WithResource("controllerrevisions"), nil, &appsv1.ControllerRevision{}, &appsv1.ControllerRevisionList{}}

	builtinKinds  = []builtinKind{namespaces, configMaps, secrets, revisions}
	builtinScheme = newBuiltinScheme()
)

func newBuiltinScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	for _, kind := range builtinKinds {
		version := kind.GroupVersion()
		scheme.AddKnownTypes(version, kind.object, kind.list)
		// With one version there is nothing to convert, so the same types serve as the internal ones.
		scheme.AddKnownTypes(schema.GroupVersion{Group: version.Group, Version: runtime.APIVersionInternal}, kind.object, kind.list)
		metav1.AddToGroupVersion(scheme, version)
		utilruntime.Must(scheme.SetVersionPriority(version))
	}
	scheme.AddTypeDefaultingFunc(&corev1.Namespace{}, func(o any) { o.(*corev1.Namespace).Status.Phase = corev1.NamespaceActive })
	scheme.AddTypeDefaultingFunc(&corev1.Secret{}, func(o any) { defaultSecret(o.(*corev1.Secret)) })
	utilruntime.Must(scheme.AddFieldLabelConversionFunc(corev1.SchemeGroupVersion.WithKind("Secret"), func(label, value string) (string, string, error) {
		if label == "type" {
			return label, value, nil
		}
		return runtime.DefaultMetaV1FieldSelectorConversion(label, value)
	}))
	return scheme
}

func defaultSecret(secret *corev1.Secret) {
	if secret.Type == "" {
		secret.Type = corev1.SecretTypeOpaque
	}
	data := map[string][]byte{}
	maps.Copy(data, secret.Data)
	for key, value := range secret.StringData {
		data[key] = []byte(value)
	}
	secret.Data, secret.StringData = data, nil
}

func selectableFields(object runtime.Object) (labels.Set, fields.Set, error) {
	labelSet, fieldSet, err := storage.DefaultNamespaceScopedAttr(object)
	if secret, ok := object.(*corev1.Secret); ok && err == nil {
		fieldSet["type"] = string(secret.Type)
	}
	return labelSet, fieldSet, err
}

func (k builtinKind) Validate(_ context.Context, object runtime.Object) field.ErrorList {
	validName := validation.NameIsDNSSubdomain
	if !k.NamespaceScoped() {
		validName = validation.ValidateNamespaceName
	}
	errs := validation.ValidateObjectMetaAccessor(object.(metav1.Object), k.NamespaceScoped(), validName, field.NewPath("metadata"))
	size := 0
	switch o := object.(type) {
	case *corev1.ConfigMap:
		size = sizeOf(o.Data) + sizeOf(o.BinaryData)
	case *corev1.Secret:
		size = sizeOf(o.Data)
	}
	if size > corev1.MaxSecretSize {
		errs = append(errs, field.TooLong(field.NewPath("data"), "", corev1.MaxSecretSize))
	}
	return errs
}

func sizeOf[T string | []byte](data map[string]T) (size int) {
	for _, value := range data {
		size += len(value)
	}
	return size
}

func (k builtinKind) ValidateUpdate(ctx context.Context, object, old runtime.Object) field.ErrorList {
	errs := k.Validate(ctx, object)
	keep := func(name string, applies bool, now, before any) {
		if applies && !equality.Semantic.DeepEqual(now, before) {
			errs = append(errs, field.Forbidden(field.NewPath(name), validation.FieldImmutableErrorMsg))
		}
	}
	switch old := old.(type) {
	case *corev1.ConfigMap:
		now, frozen := object.(*corev1.ConfigMap), old.Immutable != nil && *old.Immutable
		keep("data", frozen, []any{now.Immutable, now.Data, now.BinaryData}, []any{old.Immutable, old.Data, old.BinaryData})
	case *corev1.Secret:
		now, frozen := object.(*corev1.Secret), old.Immutable != nil && *old.Immutable
		keep("data", frozen, []any{now.Immutable, now.Data}, []any{old.Immutable, old.Data})
		keep("type", true, now.Type, old.Type)
	case *appsv1.ControllerRevision:
		keep("data", true, object.(*appsv1.ControllerRevision).Data.Raw, old.Data.Raw)
	}
	return errs
}

func (k builtinKind) NamespaceScoped() bool { return k.Resource != namespaces.Resource }

func (builtinKind) ObjectKinds(object runtime.Object) ([]schema.GroupVersionKind, bool, error) {
	return builtinScheme.ObjectKinds(object)
}

func (builtinKind) Recognizes(kind schema.GroupVersionKind) bool {
	return builtinScheme.Recognizes(kind)
}
func (builtinKind) GenerateName(base string) string {
	return names.SimpleNameGenerator.GenerateName(base)
}
func (builtinKind) AllowCreateOnUpdate(context.Context) bool                         { return false }
func (builtinKind) AllowUnconditionalUpdate(context.Context) bool                    { return true }
func (builtinKind) Canonicalize(runtime.Object)                                      {}
func (builtinKind) PrepareForCreate(context.Context, runtime.Object)                 {}
func (builtinKind) PrepareForUpdate(_ context.Context, _, _ runtime.Object)          {}
func (builtinKind) WarningsOnCreate(context.Context, runtime.Object) []string        { return nil }
func (builtinKind) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string { return nil }
