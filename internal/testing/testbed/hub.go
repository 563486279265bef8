// Package testbed starts what surrounds the bridge: a hub, a broker, links that
// fail, and child processes. Tests, the demo and the benchmark share it.
//
// The hub and the broker are either embedded in this process, which needs only
// Go, or the real kube-apiserver, etcd and mosquitto programs found on PATH.
package testbed

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Real reports whether BRIDGE_E2E=real asks tests for the real programs.
func Real() bool { return os.Getenv("BRIDGE_E2E") == "real" }

// HubOptions configures StartHub. The zero value is an embedded hub with every CRD.
type HubOptions struct {
	// Real runs kube-apiserver and etcd, with RBAC and OCM's own CRDs.
	Real bool
	// Edge makes it an edge's API server, which has none of the hub's CRDs.
	// Embedded, it then serves Namespaces, ConfigMaps and Secrets. No controllers run on either.
	Edge bool
	// Without names CRDs to leave out, by plural, such as "clusterprofiles".
	Without []string
	// Listen is the API server's address. The default is a free loopback port.
	Listen string
	// Hosts are further names for the serving certificate.
	Hosts []string
	// Args are further kube-apiserver flags.
	Args []string
}

// Hub is a running Kubernetes API server.
type Hub struct {
	// Config is an administrator's, without client-side rate limits.
	Config *rest.Config
	// Kubeconfig is the path of a file with the same credentials.
	Kubeconfig string
	// Kube is a client for the built-in kinds. Embedded, a hub has only Leases and ControllerRevisions.
	Kube *kubernetes.Clientset
	// Addr is the API server's host:port.
	Addr string
	// Real is false for the embedded hub, which has no RBAC.
	Real bool

	edge    bool
	dir     string
	args    []string
	serving KeyPair
	etcdURL string

	stopEtcd      func()
	stopAPIServer func()
}

// StartHub starts a hub and returns once it serves its CRDs. The hub outlives ctx; call Stop.
func StartHub(ctx context.Context, opts HubOptions) (*Hub, error) {
	dir, err := os.MkdirTemp("", "bridge-hub-")
	if err != nil {
		return nil, err
	}
	h := &Hub{
		Addr: opts.Listen, Real: opts.Real, edge: opts.Edge, dir: dir, args: opts.Args,
		stopEtcd: func() {}, stopAPIServer: func() {},
	}
	if err := h.start(ctx, opts); err != nil {
		h.Stop()
		return nil, fmt.Errorf("start the hub: %w", err)
	}
	return h, nil
}

func (h *Hub) start(ctx context.Context, opts HubOptions) error {
	if h.Addr == "" {
		h.Addr = FreeAddr()
	}
	if err := h.issueCredentials(opts.Hosts); err != nil {
		return err
	}
	startEtcd := h.startEmbeddedEtcd
	if h.Real {
		startEtcd = h.startRealEtcd
	}
	if err := startEtcd(ctx); err != nil {
		return err
	}
	if err := h.Restart(ctx); err != nil {
		return err
	}
	if h.edge {
		if err := h.EnsureNamespace(ctx, metav1.NamespaceDefault); err != nil {
			return err
		}
	}
	return h.InstallCRDs(ctx, opts.Without...)
}

func (h *Hub) issueCredentials(hosts []string) error {
	ca, err := NewCA(h.dir)
	if err != nil {
		return err
	}
	if h.serving, err = ca.Issue("hub", hosts...); err != nil {
		return err
	}
	caPEM, err := os.ReadFile(ca.CertFile)
	if err != nil {
		return err
	}
	_, port, err := net.SplitHostPort(h.Addr)
	if err != nil {
		return err
	}
	h.Config = &rest.Config{
		Host:            "https://" + net.JoinHostPort("127.0.0.1", port),
		BearerToken:     rand.Text(),
		TLSClientConfig: rest.TLSClientConfig{CAData: caPEM},
		// The embedded hub's Lease is a custom resource, which speaks no protobuf.
		ContentConfig:  rest.ContentConfig{ContentType: "application/json"},
		WarningHandler: rest.NoWarnings{},
		QPS:            -1,
	}
	if h.Kube, err = kubernetes.NewForConfig(h.Config); err != nil {
		return err
	}
	h.Kubeconfig = filepath.Join(h.dir, "kubeconfig")
	return WriteKubeconfig(h.Kubeconfig, h.Config)
}

// Kill ends the API server abruptly, with SIGKILL if it is real. Its data stays.
func (h *Hub) Kill() {
	h.stopAPIServer()
	h.stopAPIServer = func() {}
}

// Restart kills the API server if it runs, and starts it on the same port and data.
func (h *Hub) Restart(ctx context.Context) error {
	h.Kill()
	if h.Real {
		return h.startRealAPIServer(ctx)
	}
	return h.startEmbeddedAPIServer(ctx)
}

// Stop ends the hub and deletes its data.
func (h *Hub) Stop() {
	h.Kill()
	h.stopEtcd()
	h.stopEtcd = func() {}
	_ = os.RemoveAll(h.dir)
}

func (h *Hub) ready(ctx context.Context) error {
	return h.Kube.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Timeout(5 * time.Second).Do(ctx).Error()
}

// EnsureNamespace creates a namespace. The embedded hub accepts any name without one.
func (h *Hub) EnsureNamespace(ctx context.Context, name string) error {
	if !h.Real && !h.edge {
		return nil
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := h.Kube.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	return ignoreExists(err)
}

// ServiceAccountKubeconfig returns the path of a kubeconfig for a ServiceAccount
// of a real hub, which it creates if needed. The caller grants the permissions.
func (h *Hub) ServiceAccountKubeconfig(ctx context.Context, namespace, name string) (string, error) {
	if err := h.EnsureNamespace(ctx, namespace); err != nil {
		return "", err
	}
	accounts := h.Kube.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if ignoreExists(err) != nil {
		return "", err
	}
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	config := rest.CopyConfig(h.Config)
	config.BearerToken = token.Status.Token
	path := filepath.Join(h.dir, namespace+"."+name+".kubeconfig")
	return path, WriteKubeconfig(path, config)
}

// WriteKubeconfig saves the host, CA and token of config. To reach a hub through
// a Proxy, pass a copy of its Config with another Host.
func WriteKubeconfig(path string, config *rest.Config) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"hub": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"hub": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"hub": {Cluster: "hub", AuthInfo: "hub"}},
		CurrentContext: "hub",
	}, path)
}

func ignoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
