package apply

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
)

func randomManifest(random *rand.Rand, depth int) map[string]any {
	content := map[string]any{}
	for _, key := range []string{"a", "b", "c"} {
		switch random.IntN(3 + min(depth, 2)) {
		case 0:
		case 1:
			content[key] = random.Int64N(2)
		case 2:
			content[key] = []any{random.Int64N(2)}
		default:
			content[key] = randomManifest(random, depth-1)
		}
	}
	return content
}

func TestOverlayHasAllOfTheNewerManifestAndAllOfTheOlderThatAgrees(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		older, newer := randomManifest(random, 2), randomManifest(random, 2)
		combined, reversed := runtime.DeepCopyJSON(older), runtime.DeepCopyJSON(newer)
		overlay(combined, newer)
		overlay(reversed, older)
		if agree := reflect.DeepEqual(combined, reversed); !contains(combined, newer) || contains(combined, older) != agree {
			t.Fatalf("%v over %v gives %v", newer, older, combined)
		}
	}
}
