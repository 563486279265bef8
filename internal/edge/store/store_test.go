package store

import (
	"os"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Edges hold records in this format, under these names. Do not change the file: add one for a new format.
func TestARecordOfTheFirstFormatOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	record, err := decode(encoder.EncodeAll(stored, nil))
	if err != nil {
		t.Fatal(err)
	}
	again, err := json.Marshal(record)
	got, want := jsontext.Value(again), jsontext.Value(stored)
	if err != nil || got.Canonicalize() != nil || want.Canonicalize() != nil || got.String() != want.String() {
		t.Errorf("it reads as\n%s\nwant\n%s\nerror: %v", got, want, err)
	}
	if key := (Resource{Group: "batch", Kind: "Job", Namespace: "shop", Name: "migrate"}).Key(); record.Runs[key].Complete == nil {
		t.Errorf("no run has the key %s", key)
	}
	if name := secretName(record.Name) + "/" + dataKey; name != "ocm-bridge-work-4b5e57f6eb2f42b9039b3d1e/v1.json.zst" {
		t.Errorf("it is stored as %s", name)
	}
}
