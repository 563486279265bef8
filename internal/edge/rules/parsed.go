package rules

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/version"
)

// A parsedType is a CEL type whose values are read from strings, as in quantity("1Gi").
type parsedType[T any] struct {
	cel     *cel.Type
	parse   func(string) (T, error)
	compare func(a, b T) int
}

// parsed is a value of a parsedType.
type parsed[T any] struct {
	of    *parsedType[T]
	value T
}

func (p parsed[T]) Type() ref.Type { return p.of.cel }
func (p parsed[T]) Value() any     { return p.value }

func (p parsed[T]) Equal(other ref.Val) ref.Val {
	same, isSame := other.(parsed[T])
	return types.Bool(isSame && p.of.compare(p.value, same.value) == 0)
}

func (p parsed[T]) ConvertToNative(to reflect.Type) (any, error) {
	return nil, fmt.Errorf("a %s cannot become a %s", p.of.cel, to)
}

func (p parsed[T]) ConvertToType(to ref.Type) ref.Val {
	if to == types.TypeType {
		return p.of.cel
	}
	return types.NewErr("a %s cannot become a %s", p.of.cel, to.TypeName())
}

func (t *parsedType[T]) constructor(name string) cel.EnvOption {
	return function(name, cel.StringType, t.cel, func(text ref.Val) ref.Val {
		value, err := t.parse(text.Value().(string))
		if err != nil {
			return types.WrapErr(err)
		}
		return parsed[T]{t, value}
	})
}

func (t *parsedType[T]) test(name string) cel.EnvOption {
	return function(name, cel.StringType, cel.BoolType, func(text ref.Val) ref.Val {
		_, err := t.parse(text.Value().(string))
		return types.Bool(err == nil)
	})
}

func (t *parsedType[T]) getter(name string, result *cel.Type, get func(T) any) cel.EnvOption {
	return method(name, result, func(args ...ref.Val) ref.Val {
		return types.DefaultTypeAdapter.NativeToValue(get(args[0].Value().(T)))
	}, t.cel)
}

func (t *parsedType[T]) comparisons() []cel.EnvOption {
	order := func(args []ref.Val) int { return t.compare(args[0].Value().(T), args[1].Value().(T)) }
	return []cel.EnvOption{
		method("compareTo", cel.IntType, func(args ...ref.Val) ref.Val { return types.Int(order(args)) }, t.cel, t.cel),
		method("isLessThan", cel.BoolType, func(args ...ref.Val) ref.Val { return types.Bool(order(args) < 0) }, t.cel, t.cel),
		method("isGreaterThan", cel.BoolType, func(args ...ref.Val) ref.Val { return types.Bool(order(args) > 0) }, t.cel, t.cel),
	}
}

func quantityFunctions() []cel.EnvOption {
	huge := regexp.MustCompile(`[eE][-+]?\d{3}|.{64}`) // arithmetic on 1e999999999 would take minutes
	t := &parsedType[*resource.Quantity]{
		cel: cel.OpaqueType("Quantity"),
		parse: func(text string) (*resource.Quantity, error) {
			if huge.MatchString(text) {
				return nil, errors.New("the quantity is out of range")
			}
			quantity, err := resource.ParseQuantity(text)
			return &quantity, err
		},
		compare: func(a, b *resource.Quantity) int { return new(a.DeepCopy()).Cmp(*b) },
	}
	options := append(t.comparisons(), t.constructor("quantity"), t.test("isQuantity"),
		function("sign", t.cel, cel.IntType, func(q ref.Val) ref.Val { return types.Int(q.Value().(*resource.Quantity).Sign()) }),
		t.getter("asApproximateFloat", cel.DoubleType, func(q *resource.Quantity) any { return q.AsApproximateFloat64() }),
		t.getter("isInteger", cel.BoolType, func(q *resource.Quantity) any { _, whole := q.AsInt64(); return whole }),
		t.getter("asInteger", cel.IntType, func(q *resource.Quantity) any {
			if integer, whole := q.AsInt64(); whole {
				return integer
			}
			return types.NewErr("%s is no integer", q)
		}))
	for name, operate := range map[string]func(*resource.Quantity, resource.Quantity){"add": (*resource.Quantity).Add, "sub": (*resource.Quantity).Sub} {
		call := func(args ...ref.Val) ref.Val {
			operand, isQuantity := args[1].Value().(*resource.Quantity)
			if !isQuantity {
				operand = resource.NewQuantity(args[1].Value().(int64), resource.DecimalSI)
			}
			result := new(args[0].Value().(*resource.Quantity).DeepCopy())
			operate(result, *operand)
			return parsed[*resource.Quantity]{t, result}
		}
		options = append(options, method(name, t.cel, call, t.cel, t.cel), method(name, t.cel, call, t.cel, cel.IntType))
	}
	return options
}

func semverFunctions() []cel.EnvOption {
	t := &parsedType[*version.Version]{cel: cel.OpaqueType("Semver"), parse: version.ParseSemantic, compare: func(a, b *version.Version) int {
		if a.LessThan(b) {
			return -1
		} else if b.LessThan(a) {
			return 1
		}
		return 0
	}}
	return append(t.comparisons(), t.constructor("semver"), t.test("isSemver"),
		t.getter("major", cel.IntType, func(v *version.Version) any { return int64(v.Major()) }),
		t.getter("minor", cel.IntType, func(v *version.Version) any { return int64(v.Minor()) }),
		t.getter("patch", cel.IntType, func(v *version.Version) any { return int64(v.Patch()) }))
}

func urlFunctions() []cel.EnvOption {
	t := &parsedType[*url.URL]{
		cel: cel.OpaqueType("URL"),
		parse: func(text string) (*url.URL, error) {
			if _, err := url.ParseRequestURI(text); err != nil { // it refuses relative ones, but misreads a fragment
				return nil, err
			}
			return url.Parse(text)
		},
		compare: func(a, b *url.URL) int { return strings.Compare(a.String(), b.String()) },
	}
	return []cel.EnvOption{
		t.constructor("url"), t.test("isURL"),
		t.getter("getScheme", cel.StringType, func(u *url.URL) any { return u.Scheme }),
		t.getter("getHost", cel.StringType, func(u *url.URL) any { return u.Host }),
		t.getter("getHostname", cel.StringType, func(u *url.URL) any { return u.Hostname() }),
		t.getter("getPort", cel.StringType, func(u *url.URL) any { return u.Port() }),
		t.getter("getEscapedPath", cel.StringType, func(u *url.URL) any { return u.EscapedPath() }),
		t.getter("getQuery", cel.MapType(cel.StringType, cel.ListType(cel.StringType)), func(u *url.URL) any { return map[string][]string(u.Query()) }),
	}
}
