package testbed

import (
	"reflect"
	"strings"

	generatedopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

type openAPIModel interface{ OpenAPIModelName() string }

// openAPIDefinitions describes all that the embedded server serves, which server-side apply needs.
// Only k8s.io/kubernetes has generated schemas of the built-in kinds, so these come from their Go types.
func openAPIDefinitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := generatedopenapi.GetOpenAPIDefinitions(ref)
	for _, kind := range builtinKinds {
		for _, object := range []any{kind.object, kind.list} {
			d := describer{known: all, ref: ref}
			schema := d.describe(reflect.TypeOf(object))
			all[object.(openAPIModel).OpenAPIModelName()] = common.OpenAPIDefinition{Schema: schema, Dependencies: d.used}
		}
	}
	return all
}

type describer struct {
	known map[string]common.OpenAPIDefinition
	ref   common.ReferenceCallback
	used  []string
}

func (d *describer) describe(t reflect.Type) spec.Schema {
	switch t.Kind() {
	case reflect.Pointer:
		return d.describe(t.Elem())
	case reflect.Struct:
		return d.describeStruct(t)
	case reflect.Map:
		return *spec.MapProperty(new(d.describe(t.Elem())))
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return *spec.StrFmtProperty("byte")
		}
		return *spec.ArrayProperty(new(d.describe(t.Elem())))
	case reflect.Bool:
		return *spec.BooleanProperty()
	case reflect.String:
		return *spec.StringProperty()
	default:
		return *spec.Int64Property()
	}
}

func (d *describer) describeStruct(t reflect.Type) spec.Schema {
	name := reflect.Zero(t).Interface().(openAPIModel).OpenAPIModelName()
	if _, known := d.known[name]; known {
		d.used = append(d.used, name)
		return spec.Schema{SchemaProps: spec.SchemaProps{Ref: d.ref(name)}}
	}
	properties := map[string]spec.Schema{}
	for field := range t.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			properties[key] = d.describe(field.Type)
		} else { // TypeMeta
			properties["apiVersion"], properties["kind"] = *spec.StringProperty(), *spec.StringProperty()
		}
	}
	return spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}, Properties: properties}}
}
