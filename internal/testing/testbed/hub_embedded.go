package testbed

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver"
	crdoptions "k8s.io/apiextensions-apiserver/pkg/cmd/server/options"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	genericserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/kubernetes/scheme"
	basecompatibility "k8s.io/component-base/compatibility"
	"k8s.io/klog/v2"
)

// The API server logs only through klog's process-wide logger, which is not safe to set once anything runs.
func init() { klog.SetLogger(logr.Discard()) }

// Building an API server touches process-wide registries.
var embeddedSetup sync.Mutex

func (h *Hub) startEmbeddedEtcd(ctx context.Context) error {
	// A socket in our private directory: on a port, any local user could get round the token.
	socket := url.URL{Scheme: "unix", Path: filepath.Join(h.dir, "etcd.sock")}
	h.etcdURL = socket.String()

	config := embed.NewConfig()
	config.Dir = filepath.Join(h.dir, "etcd")
	config.ListenClientUrls = []url.URL{socket}
	config.ListenPeerUrls = nil
	config.QuotaBackendBytes = etcdQuota
	config.UnsafeNoFsync = true
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return err
	}
	h.stopEtcd = etcd.Close
	select {
	case <-etcd.Server.ReadyNotify():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *Hub) startEmbeddedAPIServer(ctx context.Context) error {
	listener, err := listen(h.Addr)
	if err != nil {
		return err
	}
	run, err := h.newEmbeddedAPIServer(listener)
	if err != nil {
		listener.closeAll()
		return err
	}

	serving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = run(serving) // a failure shows as a hub that is never ready
	}()
	// Not bound to ctx: stopping during the post-start hooks makes klog exit the process.
	err = Poll(context.WithoutCancel(ctx), startTimeout, h.ready)
	h.stopAPIServer = func() {
		cancel()
		listener.dropConnections()
		<-done
		listener.closeAll()
	}
	return err
}

func (h *Hub) newEmbeddedAPIServer(listener net.Listener) (run func(context.Context) error, err error) {
	embeddedSetup.Lock()
	defer embeddedSetup.Unlock()

	opts := genericoptions.NewRecommendedOptions("/registry", apiserver.Codecs.LegacyCodec(apiextensionsv1.SchemeGroupVersion))
	opts.Etcd.StorageConfig.Transport.ServerList = []string{h.etcdURL}
	opts.SecureServing.Listener = listener
	opts.SecureServing.ServerCert.CertKey = genericoptions.CertKey{CertFile: h.serving.CertFile, KeyFile: h.serving.KeyFile}
	// All of these would ask a kube-apiserver.
	opts.Authentication, opts.Authorization, opts.CoreAPI, opts.Admission = nil, nil, nil, nil
	opts.Features.EnablePriorityAndFairness = false

	config := genericserver.NewRecommendedConfig(apiserver.Codecs)
	config.EffectiveVersion = embeddedVersion{compatibility.DefaultBuildEffectiveVersion()}
	config.ExternalAddress = h.Addr
	config.MergedResourceConfig = apiserver.DefaultAPIResourceConfigSource()
	if err := opts.ApplyTo(config); err != nil {
		return nil, fmt.Errorf("configure the API server: %w", err)
	}
	config.Authentication.Authenticator = authenticatorfactory.NewFromTokens(map[string]*user.DefaultInfo{
		h.Config.BearerToken: {Name: "admin", Groups: []string{user.SystemPrivilegedGroup}},
	}, nil)
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	// kubectl apply needs both OpenAPI documents.
	namer := openapi.NewDefinitionNamer(apiserver.Scheme, scheme.Scheme)
	config.OpenAPIConfig = genericserver.DefaultOpenAPIConfig(openAPIDefinitions, namer)
	config.OpenAPIV3Config = genericserver.DefaultOpenAPIV3Config(openAPIDefinitions, namer)

	completed := (&apiserver.Config{
		GenericConfig: config,
		ExtraConfig: apiserver.ExtraConfig{
			CRDRESTOptionsGetter: crdoptions.NewCRDRESTOptionsGetter(*opts.Etcd, config.ResourceTransformers, config.StorageObjectCountTracker),
			ServiceResolver:      webhook.NewDefaultServiceResolver(),
		},
	}).Complete()
	completed.GenericConfig.EnableDiscovery = true // usually the aggregator's job
	server, err := completed.New(genericserver.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	if err := serveRevisions(server.GenericAPIServer, *opts.Etcd); err != nil {
		return nil, err
	}
	if h.edge {
		if err := serveCore(server.GenericAPIServer, *opts.Etcd); err != nil {
			return nil, err
		}
	}
	server.GenericAPIServer.ShutdownTimeout = 100 * time.Millisecond
	return server.GenericAPIServer.PrepareRun().RunWithContext, nil
}

// embeddedVersion replaces a placeholder that only Kubernetes' own build fills in, and that kubectl cannot parse.
type embeddedVersion struct {
	basecompatibility.EffectiveVersion
}

func (v embeddedVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion = "v" + info.Major + "." + info.Minor + ".0+embedded"
	return info
}
