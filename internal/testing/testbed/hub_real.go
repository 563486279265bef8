package testbed

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
)

// etcdQuota leaves room for the benchmark's largest fleets; the default is 2 GiB.
const etcdQuota = 8 << 30

func (h *Hub) startRealEtcd(ctx context.Context) error {
	addr, peerURL := FreeAddr(), "http://"+FreeAddr()
	h.etcdURL = "http://" + addr
	etcd, err := StartProcess("etcd",
		"--data-dir="+filepath.Join(h.dir, "etcd"),
		"--listen-client-urls="+h.etcdURL,
		"--advertise-client-urls="+h.etcdURL,
		"--listen-peer-urls="+peerURL,
		"--initial-advertise-peer-urls="+peerURL,
		"--initial-cluster=default="+peerURL,
		"--quota-backend-bytes="+strconv.FormatInt(etcdQuota, 10),
	)
	if err != nil {
		return err
	}
	h.stopEtcd = etcd.Kill
	return etcd.waitFor(ctx, func(ctx context.Context) error {
		_, err := Get(ctx, h.etcdURL+"/health")
		return err
	})
}

func (h *Hub) startRealAPIServer(ctx context.Context) error {
	tokens := filepath.Join(h.dir, "tokens.csv")
	if err := os.WriteFile(tokens, []byte(h.Config.BearerToken+",admin,admin,system:masters\n"), 0o600); err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(h.Addr)
	if err != nil {
		return err
	}
	server, err := StartProcess("kube-apiserver", append([]string{
		"--etcd-servers=" + h.etcdURL,
		"--bind-address=" + host,
		"--secure-port=" + port,
		"--tls-cert-file=" + h.serving.CertFile,
		"--tls-private-key-file=" + h.serving.KeyFile,
		"--client-ca-file=" + h.serving.CAFile,
		"--token-auth-file=" + tokens,
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + h.serving.CertFile,
		"--service-account-signing-key-file=" + h.serving.KeyFile,
		"--service-cluster-ip-range=10.96.0.0/16",
		// Without these it looks for a default route, and refuses a loopback endpoint.
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		// No controller runs that would create each namespace's default account.
		"--disable-admission-plugins=ServiceAccount",
	}, h.args...)...)
	if err != nil {
		return err
	}
	h.stopAPIServer = server.Kill
	return server.waitFor(ctx, h.ready)
}
