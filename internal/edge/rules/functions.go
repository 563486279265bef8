package rules

import (
	"regexp"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

// functions are OCM's hasConditions and the parts of Kubernetes' CEL library that cel-go lacks.
// That library is in k8s.io/apiserver, which is too large to link.
func functions() []cel.EnvOption {
	list, text := cel.ListType(cel.DynType), cel.StringType
	return slices.Concat(quantityFunctions(), semverFunctions(), urlFunctions(), []cel.EnvOption{
		function("hasConditions", cel.DynType, cel.BoolType, hasConditions),
		method("isSorted", cel.BoolType, isSorted, list),
		method("sum", cel.DynType, sum, list),
		method("min", cel.DynType, extreme(types.IntNegOne), list),
		method("max", cel.DynType, extreme(types.IntOne), list),
		method("indexOf", cel.IntType, indexOf, list, cel.DynType),
		method("lastIndexOf", cel.IntType, lastIndexOf, list, cel.DynType),
		method("find", text, findFirst, text, text),
		method("findAll", cel.ListType(text), findAll, text, text),
		method("findAll", cel.ListType(text), findAll, text, text, cel.IntType),
	})
}

func function(name string, argument, result *cel.Type, call func(ref.Val) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.Overload("rules_"+name, []*cel.Type{argument}, result, cel.UnaryBinding(call)))
}

// method declares a function that is called on its first argument. cel-go checks the arguments' types before the call.
func method(name string, result *cel.Type, call func(...ref.Val) ref.Val, arguments ...*cel.Type) cel.EnvOption {
	id := "rules_" + name
	for _, argument := range arguments {
		id += "_" + argument.String()
	}
	return cel.Function(name, cel.MemberOverload(id, arguments, result, cel.FunctionBinding(call)))
}

// functionCosts charges for the size of what our functions walk through. cel-go would count each call as 1.
type functionCosts struct{}

func (functionCosts) CallCost(function, _ string, args []ref.Val, _ ref.Val) *uint64 {
	switch function {
	case "isSorted", "sum", "min", "max", "indexOf", "lastIndexOf":
		if _, isList := args[0].(traits.Lister); isList {
			return new(1 + size(args[0]))
		}
	case "find", "findAll":
		return new((1 + size(args[0])/10) * (1 + size(args[1])/4))
	}
	return nil
}

func size(value ref.Val) uint64 {
	if sizer, hasSize := value.(traits.Sizer); hasSize {
		return uint64(sizer.Size().(types.Int))
	}
	return 0
}

func hasConditions(status ref.Val) ref.Val {
	fields, _ := status.Value().(map[string]any)
	conditions, _ := fields["conditions"].([]any)
	return types.Bool(len(conditions) > 0)
}

func elements(list ref.Val) (all []ref.Val) {
	for it := list.(traits.Lister).Iterator(); it.HasNext() == types.True; {
		all = append(all, it.Next())
	}
	return all
}

func compare(a, b ref.Val) ref.Val {
	if comparer, ordered := a.(traits.Comparer); ordered {
		return comparer.Compare(b)
	}
	return types.MaybeNoSuchOverloadErr(a)
}

func isSorted(args ...ref.Val) ref.Val {
	all := elements(args[0])
	for i := 1; i < len(all); i++ {
		if order := compare(all[i-1], all[i]); types.IsError(order) {
			return order
		} else if order == types.IntOne {
			return types.False
		}
	}
	return types.True
}

func sum(args ...ref.Val) ref.Val {
	var total ref.Val = types.IntZero
	for i, element := range elements(args[0]) {
		switch element.(type) {
		case types.Int, types.Uint, types.Double, types.Duration:
		default:
			return types.MaybeNoSuchOverloadErr(element)
		}
		if i == 0 {
			total = element
		} else if total = total.(traits.Adder).Add(element); types.IsError(total) {
			break
		}
	}
	return total
}

func extreme(better types.Int) func(...ref.Val) ref.Val {
	return func(args ...ref.Val) ref.Val {
		all := elements(args[0])
		if len(all) == 0 {
			return types.NewErr("an empty list has no min or max")
		}
		best := all[0]
		for _, element := range all {
			if order := compare(element, best); types.IsError(order) {
				return order
			} else if order == better {
				best = element
			}
		}
		return best
	}
}

func indexOf(args ...ref.Val) ref.Val {
	return types.Int(slices.IndexFunc(elements(args[0]), func(element ref.Val) bool { return element.Equal(args[1]) == types.True }))
}

func lastIndexOf(args ...ref.Val) ref.Val {
	for i, element := range slices.Backward(elements(args[0])) {
		if element.Equal(args[1]) == types.True {
			return types.Int(i)
		}
	}
	return types.IntNegOne
}

func findFirst(args ...ref.Val) ref.Val {
	pattern, err := regexp.Compile(args[1].Value().(string))
	if err != nil {
		return types.WrapErr(err)
	}
	return types.String(pattern.FindString(args[0].Value().(string)))
}

func findAll(args ...ref.Val) ref.Val {
	pattern, err := regexp.Compile(args[1].Value().(string))
	if err != nil {
		return types.WrapErr(err)
	}
	limit := -1
	if len(args) > 2 {
		limit = int(args[2].(types.Int))
	}
	return types.NewStringList(types.DefaultTypeAdapter, pattern.FindAllString(args[0].Value().(string), limit))
}
