package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"time"
)

// DefaultKeepAlive is the MQTT keepalive of a Config that sets none.
const DefaultKeepAlive = 30 * time.Second

// minPacketSize leaves room for an envelope and a payload worth sending.
const minPacketSize = 2048

// Config says how to reach a broker. Only URL is required.
type Config struct {
	URL            string // mqtt://, mqtts://, ws:// or wss://
	AllowPlaintext bool   // permit a connection without TLS to a host other than loopback

	Username string
	Password Secret
	CA       Secret // turns TLS on, whatever the scheme; so does Cert
	Cert     Secret
	Key      Secret
	// Renewed, if set, is asked before each connection for what replaces CA, Cert and Key. After an error nothing is dialled.
	Renewed func() (ca, cert, key Secret, err error)

	KeepAlive     time.Duration
	DialTimeout   time.Duration
	MaxPacketSize int   // lowers the limit that the broker announces
	PublishQoS    *byte // 1 if nil
	SubscribeQoS  *byte // 1 if nil
}

// Validate reports the first setting that cannot work. It reads the files that the config names.
func (c Config) Validate() error {
	if _, err := c.Endpoint(); err != nil {
		return err
	}
	switch {
	case c.KeepAlive != 0 && (c.KeepAlive < time.Second || c.KeepAlive > 65535*time.Second):
		return fmt.Errorf("the keepalive is %s: give a value from 1s to 65535s", c.KeepAlive)
	case c.MaxPacketSize != 0 && c.MaxPacketSize < minPacketSize:
		return fmt.Errorf("the packet size limit is %d: give at least %d bytes", c.MaxPacketSize, minPacketSize)
	case qos(c.PublishQoS) > 2 || qos(c.SubscribeQoS) > 2:
		return errors.New("pubQoS and subQoS must be 0, 1 or 2")
	}
	if _, err := c.password(); err != nil {
		return err
	}
	_, err := c.TLS()
	return err
}

func (c Config) current() (_ Config, err error) {
	if c.Renewed != nil {
		c.CA, c.Cert, c.Key, err = c.Renewed()
	}
	return c, err
}

// Endpoint returns the URL that is dialled, with its port and with the scheme that the certificates call for.
func (c Config) Endpoint() (*url.URL, error) {
	if c.URL == "" {
		return nil, errors.New("no broker is set: give --broker mqtt://HOST:PORT or --mqtt-config FILE")
	}
	// The URL stays out of these messages, since it may hold a password.
	u, err := url.Parse(c.URL)
	if err == nil {
		_, err = strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16)
	}
	if err != nil || u.Hostname() == "" || defaultPorts[u.Scheme] == "" {
		return nil, errors.New("the broker URL must have the form SCHEME://HOST:PORT, with the scheme mqtt, mqtts, ws or wss")
	}
	if u.User != nil {
		return nil, errors.New("the broker URL holds credentials: give them with --username and --password-file")
	}
	if !encrypted(u) && (c.CA.IsSet() || c.Cert.IsSet()) {
		u.Scheme += "s"
	}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
	if !encrypted(u) && !c.AllowPlaintext && !isLoopback(u.Hostname()) {
		return nil, fmt.Errorf("%s is plaintext, and works carry Secrets: use mqtts:// or wss://, give --ca-file, or pass --allow-plaintext", u)
	}
	return u, nil
}

var defaultPorts = map[string]string{"mqtt": "1883", "mqtts": "8883", "ws": "80", "wss": "443"}

func encrypted(u *url.URL) bool { return u.Scheme == "mqtts" || u.Scheme == "wss" }

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

func qos(level *byte) byte {
	if level == nil {
		return 1
	}
	return *level
}
