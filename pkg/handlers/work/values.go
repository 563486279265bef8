package work

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// placeholderPattern is matched against a spec's JSON, where it can only be inside a string. A second $ is the escape.
var placeholderPattern = regexp.MustCompile(`\$?\$\{cluster\.(?:name|(labels|annotations)\[((?:[^\]"\\]|\\.)*)\])\}`)

// A form is a spec cut up at its placeholders, so that filling it in for a cluster needs no parsing and keeps no copy.
type form struct {
	places []place
	fields []field // each once
	// names has, for each manifest whose name is nothing but placeholders, their fields.
	names [][]int
}

type place struct{ start, end, field int }

// A field is one value of a cluster. With the zero kind, key is itself the value.
type field struct{ kind, key string }

func newForm(payload []byte, names []string) *form {
	f := &form{}
	fieldOf := func(text []byte, match []int) int {
		found := field{kind: "name"}
		if text[match[0]+1] == '$' {
			found = field{key: "$"}
		} else if match[2] >= 0 {
			found = field{string(text[match[2] : match[3]-1]), string(text[match[4]:match[5]])}
		}
		if !slices.Contains(f.fields, found) {
			f.fields = append(f.fields, found)
		}
		return slices.Index(f.fields, found)
	}
	for _, match := range placeholderPattern.FindAllSubmatchIndex(payload, -1) {
		next := place{match[0], match[1], fieldOf(payload, match)}
		if f.fields[next.field].kind == "" {
			next.end = next.start + len("$$")
		}
		f.places = append(f.places, next)
	}
	for _, name := range names {
		if placeholderPattern.ReplaceAllString(name, "") == "" {
			var fields []int
			for _, match := range placeholderPattern.FindAllStringSubmatchIndex(name, -1) {
				fields = append(fields, fieldOf([]byte(name), match))
			}
			f.names = append(f.names, fields)
		}
	}
	return f
}

// values are a form's fields for one cluster, each as it stands inside a JSON string. So a value stays text, whatever it holds.
type values [][]byte

func (f *form) valuesOf(cluster *metav1.ObjectMeta) (values, *metav1.Condition) {
	filled := make(values, len(f.fields))
	for i, field := range f.fields {
		text, found := field.key, true
		switch field.kind {
		case "name":
			text = cluster.Name
		case "label":
			text, found = cluster.Labels[field.key]
		case "annotation":
			text, found = cluster.Annotations[field.key]
		}
		if !found {
			return nil, v1alpha1.NotDelivered(v1alpha1.ReasonValueMissing,
				"The template needs the %s %.320s, which cluster %s does not have. The edge keeps what it has.", field.kind, field.key, cluster.Name)
		}
		quoted, _ := jsontext.AppendQuote(nil, text) // what is not UTF-8 is replaced
		filled[i] = quoted[1 : len(quoted)-1]
	}
	for _, fields := range f.names {
		if !slices.ContainsFunc(fields, func(i int) bool { return len(filled[i]) > 0 }) {
			empty := f.fields[fields[0]]
			return nil, v1alpha1.NotDelivered(v1alpha1.ReasonValueMissing,
				"A manifest is named after the %s %.320s, which is empty on cluster %s. The edge keeps what it has.", empty.kind, empty.key, cluster.Name)
		}
	}
	return filled, nil
}

func (v values) digest() string {
	hash := sha256.New()
	for _, value := range v {
		hash.Write(value)
		hash.Write([]byte{'"'})
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

// growth is how many bytes the values add to the spec.
func (f *form) growth(v values) (bytes int) {
	for _, place := range f.places {
		bytes += len(v[place.field]) - (place.end - place.start)
	}
	return bytes
}

func (f *form) fill(payload []byte, v values) []byte {
	filled, done := bytes.NewBuffer(make([]byte, 0, len(payload)+f.growth(v))), 0
	for _, place := range f.places {
		filled.Write(payload[done:place.start])
		filled.Write(v[place.field])
		done = place.end
	}
	filled.Write(payload[done:])
	return filled.Bytes()
}

// substitute gives the offer its cluster's values, if its spec has any placeholders.
func (o *Offer) substitute(cluster *metav1.ObjectMeta) (refusal *metav1.Condition) {
	form := o.Spec.form()
	if len(form.places) == 0 {
		return nil
	}
	if o.values, refusal = form.valuesOf(cluster); refusal != nil {
		return refusal
	}
	if size := o.Spec.manifestBytes + form.growth(o.values); size > wire.MaxManifestBytes {
		return tooLarge(size)
	}
	return nil
}

// Content returns the offer's spec as JSON in its form on the wire, with the cluster's values in it.
func (o *Offer) Content() []byte {
	if o.values == nil {
		return o.Spec.Payload
	}
	return o.Spec.form().fill(o.Spec.Payload, o.values)
}
