package ignore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/itchyny/gojq"
	workv1 "open-cluster-management.io/api/work/v1"
)

const (
	selectorTimeout = time.Second
	maxSelected     = 10_000
)

// selectFields returns what rule selects in any of the documents. All three languages run as jq, which can tell where a value is.
func selectFields(ctx context.Context, rule workv1.IgnoreField, documents []any) (*selection, error) {
	selected := &selection{}
	for _, language := range []struct {
		field     string
		selectors []string
		toJQ      func(string) (string, error)
	}{
		{"jsonPaths", rule.JSONPaths, fromJSONPath},
		{"jsonPointers", rule.JSONPointers, fromPointer},
		{"jqPathExpressions", rule.JQPathExpressions, fromJQ},
	} {
		for _, selector := range language.selectors {
			query, err := language.toJQ(selector)
			if err == nil {
				err = selected.addQuery(ctx, query, documents)
			}
			if err != nil {
				return nil, fmt.Errorf("ignoreFields: %q in %s: %w", selector, language.field, err)
			}
		}
	}
	return selected, nil
}

func (s *selection) addQuery(ctx context.Context, query string, documents []any) error {
	parsed, err := gojq.Parse("path(" + query + ")")
	if err != nil {
		return err
	}
	code, err := gojq.Compile(parsed) // without options it has no environment, input or modules
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, selectorTimeout, fmt.Errorf("it takes longer than %s", selectorTimeout))
	defer cancel()
	for _, document := range documents {
		results := code.RunWithContext(ctx, document)
		for count := 0; ; count++ {
			result, more := results.Next()
			if !more {
				break
			} else if ctx.Err() != nil {
				return context.Cause(ctx)
			} else if err, failed := result.(error); failed {
				return err
			} else if count == maxSelected {
				return fmt.Errorf("it selects more than %d fields", maxSelected)
			} else if err := s.add(as[[]any](result), document); err != nil {
				return err
			}
		}
	}
	return nil
}

// add takes a path of jq's, unless document has nothing there.
func (s *selection) add(path []any, document any) error {
	for _, step := range path {
		switch at := step.(type) {
		case string:
			document = as[map[string]any](document)[at]
		case int:
			list := as[[]any](document)
			if at < 0 {
				at += len(list)
			}
			if at < 0 || at >= len(list) {
				return nil
			}
			step, document = at, list[at]
		default:
			return errors.New("it must select fields or list elements, not slices")
		}
		if document == nil {
			return nil
		}
		if s.below == nil {
			s.below = map[any]*selection{}
		}
		if s.below[step] == nil {
			s.below[step] = &selection{}
		}
		s = s.below[step]
	}
	s.whole = true
	return nil
}
