package rules

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/ext"
	"k8s.io/utils/lru"
)

const (
	// The cost limits are those of Kubernetes' own validation rules.
	expressionCostLimit = 1_000_000
	resourceCostLimit   = 10_000_000
	// expressionTimeout is for what the cost model underrates.
	expressionTimeout = 5 * time.Second
	cachedPrograms    = 128
)

var ruleEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(append([]cel.EnvOption{
		cel.Variable("object", cel.DynType), cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true),
		ext.Strings(), ext.Lists(), ext.Sets(), ext.Math(), ext.Encoders(), ext.Bindings(), ext.TwoVarComprehensions(), ext.Regex(), ext.Network(),
	}, functions()...)...)
})

var messageEnv = sync.OnceValues(func() (*cel.Env, error) {
	env, err := ruleEnv()
	if err != nil {
		return nil, err
	}
	return env.Extend(cel.Variable("result", cel.BoolType))
})

type expression struct {
	text      string
	isMessage bool
}

// programs holds, by expression, a function that compiles it once.
var programs = lru.New(cachedPrograms)

func (x expression) program() (cel.Program, error) {
	compiled, found := programs.Get(x)
	if !found {
		compiled = sync.OnceValues(x.compile)
		programs.Add(x, compiled)
	}
	return compiled.(func() (cel.Program, error))()
}

func (x expression) compile() (cel.Program, error) {
	environment := ruleEnv
	if x.isMessage {
		environment = messageEnv
	}
	env, err := environment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(x.text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("%s, at %d:%d", first.Message, first.Location.Line(), first.Location.Column()+1)
	}
	return env.Program(ast, cel.CostLimit(expressionCostLimit), cel.CostTracking(functionCosts{}), cel.InterruptCheckFrequency(100))
}

// An evaluator runs the expressions of one resource, which share a budget.
type evaluator struct{ budget uint64 }

func (e *evaluator) run(x expression, variables map[string]any) (ref.Val, error) {
	if e.budget == 0 {
		return nil, errors.New("the rules of this resource have used up their cost limit")
	}
	program, err := x.program()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), expressionTimeout)
	defer cancel()
	value, details, err := program.ContextEval(ctx, variables)
	if ctx.Err() != nil {
		e.budget = 0
	} else if cost := details.ActualCost(); cost != nil {
		e.budget -= min(*cost, e.budget)
	}
	return value, err
}

// all stops at the first expression that is false, so that one can guard the next.
func (e *evaluator) all(expressions []string, object map[string]any) (bool, error) {
	for i, text := range expressions {
		value, err := e.run(expression{text: text}, map[string]any{"object": object})
		if err != nil {
			return false, fmt.Errorf("celExpressions[%d]: %w", i, err)
		}
		if holds, isBool := value.Value().(bool); !isBool {
			return false, fmt.Errorf("celExpressions[%d]: the result has type %s, and must be a bool", i, value.Type().TypeName())
		} else if !holds {
			return false, nil
		}
	}
	return true, nil
}

func (e *evaluator) message(text string, object map[string]any, result bool) (string, error) {
	if text == "" {
		return "", nil
	}
	value, err := e.run(expression{text: text, isMessage: true}, map[string]any{"object": object, "result": result})
	if err != nil {
		return "", err
	}
	message, isString := value.Value().(string)
	if !isString {
		return "", fmt.Errorf("the result has type %s, and must be a string", value.Type().TypeName())
	}
	return message, nil
}
