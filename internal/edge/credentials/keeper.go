// Package credentials keeps an edge's key and certificate. It joins with a token, renews, returns after
// an expiry and takes new CAs, all by one exchange: it says what it holds, and the hub sends what it lacks.
//
// The edge makes its key once, and stores it before the hub hears of it. So no crash can
// leave the hub with a key that the edge has lost.
package credentials

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/keyutil"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	// The pause after a failure grows by half each time.
	shortestPause = time.Second
	longestPause  = 5 * time.Minute
	// lookInterval is how often the installed files and the link are looked at. That costs no request.
	lookInterval = 5 * time.Second
	// suspectAfter is how long the link may be down before its certificate is in doubt, whatever our clock says.
	suspectAfter = time.Minute
)

var errNoCertificate = errors.New("the edge has no certificate yet")

// A Link is the edge's connection on the registration topics.
type Link interface {
	Connected() bool
	Send(context.Context, wire.Event) (unheard bool, err error)
}

// Config describes a keeper.
type Config struct {
	Cluster, Source string
	Broker          broker.Config // with the installed credentials
	Store           Store
	Log             *slog.Logger
}

// A Keeper gives the edge's connections their credentials.
type Keeper struct {
	config  Config
	current atomic.Pointer[held]
	answers chan *wire.Event
	nudges  chan struct{}

	// These belong to Run.
	link              Link
	installed, stored Files
	pause             time.Duration // zero unless the last attempt failed
}

// New returns a keeper that has read its credentials. While the store cannot be read, the installed ones serve.
func New(ctx context.Context, config Config) (*Keeper, error) {
	if !config.Broker.CA.IsSet() || !config.Broker.Cert.IsSet() {
		return nil, errors.New("renewal needs the broker's CA and a client certificate: give --ca-file, --cert-file and --key-file")
	}
	k := &Keeper{config: config, answers: make(chan *wire.Event, 4), nudges: make(chan struct{}, 1)}
	k.stored, _ = config.Store.Load(ctx) // Run reports the error, and tries again
	return k, k.refresh()
}

// refresh settles which credentials are in use.
func (k *Keeper) refresh() (err error) {
	if k.installed, err = readInstalled(k.config.Broker); err != nil {
		return err
	}
	h, err := parse(inUse(k.installed, k.stored))
	if err != nil {
		return err
	}
	if !h.onlyToken() && h.cluster() != k.config.Cluster {
		return fmt.Errorf("the edge's certificate is for the cluster %s, not %s: correct the name, or delete the Secret credentials to start afresh", h.cluster(), k.config.Cluster)
	}
	k.current.Store(&h)
	return nil
}

// Renewed is the field of that name for the edge's broker.Config.
func (k *Keeper) Renewed() (ca, cert, key broker.Secret, err error) {
	h := k.current.Load()
	if h.onlyToken() {
		err = errNoCertificate
	}
	config := h.config(broker.Config{}, pki.CertFile)
	return config.CA, config.Cert, config.Key, err
}

// Receive takes an event about certificates. It does not block.
func (k *Keeper) Receive(event *wire.Event) {
	if event.Action == wire.StatusResyncRequest {
		select {
		case k.nudges <- struct{}{}:
		default:
		}
		return
	}
	select {
	case k.answers <- event:
	default:
	}
}

// Run works until ctx ends.
func (k *Keeper) Run(ctx context.Context, link Link) {
	k.link = link
	for ctx.Err() == nil {
		askAgain, err := k.ask(ctx)
		if err == nil {
			k.pause = 0
		} else if ctx.Err() == nil {
			k.pause = min(max(k.pause*3/2, shortestPause), longestPause)
			askAgain = wait.Jitter(k.pause, 0.2)
			k.config.Log.Warn("could not get or renew the edge's certificate", "reason", err, "nextAttemptIn", askAgain.Round(time.Second))
		}
		k.rest(ctx, askAgain)
	}
}

// rest ends early if there is news.
func (k *Keeper) rest(ctx context.Context, length time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	looks := time.NewTicker(lookInterval)
	defer looks.Stop()
	nudges, failed, wasUp, upAt := k.nudges, k.pause > 0, k.link.Connected(), time.Now()
	if failed {
		nudges = nil // the hub repeats them with every heartbeat
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-nudges:
			return
		case <-looks.C:
		}
		up := k.link.Connected()
		if up {
			upAt = time.Now()
		}
		installed, err := readInstalled(k.config.Broker)
		if err == nil && !maps.EqualFunc(installed, k.installed, bytes.Equal) || failed && up && !wasUp || !failed && time.Since(upAt) > suspectAfter {
			return
		}
		wasUp = up
	}
}

// ask makes exchanges until the hub is content, so that it also learns of each change. It returns when to ask again.
func (k *Keeper) ask(ctx context.Context) (askAgain time.Duration, err error) {
	for k.pause == 0 && len(k.answers) > 0 {
		<-k.answers // a second answer to what was settled long ago
	}
	const exchanges = 3
	for range exchanges {
		if err := k.load(ctx); err != nil {
			return 0, err
		}
		h := *k.current.Load()
		grant, err := k.exchange(ctx, h)
		if err != nil {
			return 0, err
		}
		if grant.NoIssuer {
			k.config.Log.Warn("the bridge runs without --issuer, so nothing renews this edge's certificate", "expires", h.chain[0].NotAfter)
		}
		if len(grant.Certificate)+len(grant.Bundle) == 0 {
			return max(time.Duration(grant.AskAgain)*time.Second, shortestPause), nil
		}
		if err := k.take(ctx, h, grant); err != nil {
			return 0, fmt.Errorf("keeping the present credentials: %w", err)
		}
	}
	return 0, errors.New("the hub keeps replacing what it has just sent")
}

func (k *Keeper) take(ctx context.Context, h held, grant *trust.Grant) error {
	next, err := h.after(grant, k.config.Cluster, time.Now())
	if err == nil && h.needsTrial(next) {
		err = k.try(ctx, next)
	}
	if err != nil {
		return err
	}
	next.Files[installedCert] = k.installed[pki.CertFile]
	if err = k.save(ctx, next.Files); err == nil {
		k.config.Log.Info("stored new credentials", "expires", next.chain[0].NotAfter, "bundle", next.bundle.BundleID())
	}
	return err
}

// load reads the store, and makes sure that it has the edge's own key.
func (k *Keeper) load(ctx context.Context) error {
	stored, err := k.config.Store.Load(ctx)
	if err != nil {
		return errors.Join(err, k.refresh())
	}
	emptied := len(stored[ownKey]) == 0
	if !emptied {
		k.stored = stored
	}
	if err := k.refresh(); err != nil {
		return err
	}
	h := k.current.Load()
	subject, granted := h.chain[0].Subject.CommonName, len(h.Files[installedCert]) > 0
	switch {
	// The file of a replacement may be applied on the very box whose key was revoked.
	case len(k.stored[ownKey]) == 0, !granted && !h.onlyToken() && subject != string(k.stored[ownKeySubject]):
		key, err := keyutil.MakeEllipticPrivateKeyPEM()
		if err != nil {
			return err
		}
		return k.save(ctx, Files{ownKey: key, ownKeySubject: []byte(subject)})
	case !granted && len(k.stored[pki.CertFile]) > 0: // a later file has won, and the stock work agent must see it too
		return k.save(ctx, k.stored.keyAlone())
	case emptied:
		return k.save(ctx, k.stored)
	}
	return nil
}

func (k *Keeper) save(ctx context.Context, files Files) error {
	if err := k.config.Store.Save(ctx, files); err != nil {
		return err
	}
	k.stored = files
	return k.refresh()
}
