package objects

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// An AddOn is a ManagedClusterAddOn in the version that hubs store. v1beta1
// exists only on the wire, by the conversions that OCM publishes with its API.
type AddOn = addonv1alpha1.ManagedClusterAddOn

// AddOnAs returns the add-on in the version that kind names. The result shares memory with it.
func AddOnAs(kind wire.Kind, addOn *AddOn) (metav1.Object, error) {
	if kind == wire.AddOns {
		alpha := *addOn
		alpha.TypeMeta = metav1.TypeMeta{APIVersion: addonv1alpha1.GroupVersion.String(), Kind: "ManagedClusterAddOn"}
		return &alpha, nil
	}
	beta := &addonv1beta1.ManagedClusterAddOn{TypeMeta: metav1.TypeMeta{APIVersion: addonv1beta1.GroupVersion.String(), Kind: "ManagedClusterAddOn"}}
	err := addonv1beta1.Convert_v1alpha1_ManagedClusterAddOn_To_v1beta1_ManagedClusterAddOn(addOn.DeepCopy(), beta, nil)
	if namespace := addOn.Spec.InstallNamespace; namespace != "" { //nolint:staticcheck // stored objects still have it
		metav1.SetMetaDataAnnotation(&beta.ObjectMeta, addonv1beta1.InstallNamespaceAnnotation, namespace)
	}
	return beta, err
}
