package testbed

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func (b *Broker) startMosquitto(ctx context.Context) error {
	host, port, err := net.SplitHostPort(b.Addr)
	if err != nil {
		return err
	}
	lines := []string{
		// Started as root it would switch users, lose our files and outlive us.
		// Other users are not affected.
		"user root",
		"listener " + port + " " + host,
		fmt.Sprint("allow_anonymous ", len(b.opts.Passwords) == 0),
	}
	if b.opts.WebSocket {
		lines = append(lines, "protocol websockets")
	}
	if b.opts.CA != nil {
		lines = append(lines,
			"cafile "+b.serving.CAFile, "certfile "+b.serving.CertFile, "keyfile "+b.serving.KeyFile,
			fmt.Sprint("require_certificate ", b.opts.RequireClientCert))
	}
	if b.opts.MaxPacketSize != 0 {
		lines = append(lines, fmt.Sprint("max_packet_size ", b.opts.MaxPacketSize))
	}
	if len(b.opts.Passwords) > 0 {
		path := filepath.Join(b.dir, "passwords")
		if err := writePasswords(ctx, path, b.opts.Passwords); err != nil {
			return err
		}
		lines = append(lines, "password_file "+path)
	}
	config := filepath.Join(b.dir, "mosquitto.conf")
	if err := os.WriteFile(config, []byte(strings.Join(append(lines, b.opts.Config, ""), "\n")), 0o600); err != nil {
		return err
	}

	if b.Process, err = StartProcess("mosquitto", "-c", config); err != nil {
		return err
	}
	b.kill = b.Process.Kill
	return b.Process.waitFor(ctx, b.listening)
}

func writePasswords(ctx context.Context, path string, passwords map[string]string) error {
	var plain []byte
	for name, password := range passwords {
		plain = fmt.Appendf(plain, "%s:%s\n", name, password)
	}
	if err := os.WriteFile(path, plain, 0o600); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "mosquitto_passwd", "-U", path).CombinedOutput(); err != nil {
		return fmt.Errorf("mosquitto_passwd: %w: %s", err, out)
	}
	return nil
}
