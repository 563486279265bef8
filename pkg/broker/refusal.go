package broker

import (
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	"github.com/eclipse/paho.golang/packets"
	"k8s.io/apimachinery/pkg/util/wait"
)

// longestPause is after a refusal. Jitter adds up to a fifth.
const longestPause = 5 * time.Minute

var errPaused = errors.New("waiting after a refusal")

// A refusal spares an edge's link the handshakes that would only be refused again. The pause is as
// long as the refusals have lasted, so a short fault ends soon. Other credentials are tried at once.
type refusal struct {
	mu           sync.Mutex
	credentials  [sha256.Size]byte // of the last attempt
	since, until time.Time
}

// begin returns errPaused if these credentials must not be tried yet.
func (r *refusal) begin(config Config, now time.Time) error {
	digest := sha256.New()
	for _, secret := range []Secret{config.CA, config.Cert, config.Key, config.Password} {
		text, _ := secret.Read() // the attempt reports it
		digest.Write(text)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if credentials := [sha256.Size]byte(digest.Sum(nil)); credentials != r.credentials {
		r.credentials, r.since, r.until = credentials, time.Time{}, time.Time{}
	}
	if now.Before(r.until) {
		return errPaused
	}
	return nil
}

// note returns the pause that follows a refusal.
func (r *refusal) note(now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since.IsZero() {
		r.since = now
	}
	pause := wait.Jitter(min(now.Sub(r.since), longestPause), 0.2)
	r.until = now.Add(pause)
	return pause
}

func (r *refusal) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.since, r.until = time.Time{}, time.Time{}
}

// explain says who refused whom, if anybody did.
func explain(err error) (refused bool, _ error) {
	if connack, ok := errors.AsType[*autopaho.ConnackError](err); ok {
		code := connack.ReasonCode
		return code == packets.ConnackNotAuthorized || code == packets.ConnackBadUsernameOrPassword || code == packets.ConnackBanned,
			fmt.Errorf("the broker refused the connection (%s): check the credentials: %w", (&packets.Connack{ReasonCode: code}).Reason(), err)
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return true, fmt.Errorf("the broker refused our certificate: %w", err)
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return true, fmt.Errorf("the broker's certificate is not trusted: %w", err)
	}
	return false, err
}
