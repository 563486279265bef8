package broker

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// File is OCM's MQTT config file, which the stock work agent reads too.
type File struct {
	BrokerHost     string        `yaml:"brokerHost"`
	Username       string        `yaml:"username,omitempty"`
	Password       string        `yaml:"password,omitempty"`
	CAFile         string        `yaml:"caFile,omitempty"`
	CAData         string        `yaml:"caData,omitempty"`
	ClientCertFile string        `yaml:"clientCertFile,omitempty"`
	ClientCertData string        `yaml:"clientCertData,omitempty"`
	ClientKeyFile  string        `yaml:"clientKeyFile,omitempty"`
	ClientKeyData  string        `yaml:"clientKeyData,omitempty"`
	KeepAlive      uint16        `yaml:"keepAlive,omitempty"` // seconds
	DialTimeout    time.Duration `yaml:"dialTimeout,omitempty"`
	PubQoS         *byte         `yaml:"pubQoS,omitempty"`
	SubQoS         *byte         `yaml:"subQoS,omitempty"`
	Topics         wire.Topics   `yaml:"topics,omitempty"`
}

// LoadFile reads a File. The topics are zero if it has none.
func LoadFile(path string) (Config, wire.Topics, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return Config{}, wire.Topics{}, err
	}
	var file File
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true) // a misspelt caFile must not mean plaintext
	if err := decoder.Decode(&file); errors.Is(err, io.EOF) {
		return Config{}, wire.Topics{}, fmt.Errorf("%s is empty: it needs at least brokerHost", path)
	} else if err != nil {
		return Config{}, wire.Topics{}, fmt.Errorf("%s: %s", path, strings.Join(strings.Fields(err.Error()), " "))
	}
	config, err := file.config()
	if err != nil {
		return Config{}, wire.Topics{}, fmt.Errorf("%s: %w", path, err)
	}
	return config, file.Topics, nil
}

func (f *File) config() (Config, error) {
	var problem error
	secret := func(key, path, inline string) Secret {
		data, err := base64.StdEncoding.DecodeString(inline)
		if err != nil {
			problem = fmt.Errorf("%s is not base64: %w", key, err)
		}
		return Secret{File: path, Data: data}
	}
	config := Config{
		URL:          f.BrokerHost,
		Username:     f.Username,
		Password:     Secret{Data: []byte(f.Password)},
		CA:           secret("caData", f.CAFile, f.CAData),
		Cert:         secret("clientCertData", f.ClientCertFile, f.ClientCertData),
		Key:          secret("clientKeyData", f.ClientKeyFile, f.ClientKeyData),
		KeepAlive:    time.Duration(f.KeepAlive) * time.Second,
		DialTimeout:  f.DialTimeout,
		PublishQoS:   f.PubQoS,
		SubscribeQoS: f.SubQoS,
	}
	if f.BrokerHost != "" && !strings.Contains(f.BrokerHost, "://") {
		config.URL = "mqtt://" + f.BrokerHost
	}
	return config, problem
}
