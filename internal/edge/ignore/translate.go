package ignore

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/itchyny/gojq"
	"k8s.io/client-go/util/jsonpath"
)

var (
	stringOrIteration = regexp.MustCompile(`"(?:\\.|[^"\\])*"|\[\]`)
	jsonPointer       = regexp.MustCompile(`^(/([^/~]|~[01])*)+$`)
	errEmpty          = errors.New("it is empty")
)

// fromJQ lets [] pass over a missing list. Otherwise an injected container without env would fail .containers[].env[].
func fromJQ(expression string) (string, error) {
	if strings.TrimSpace(expression) == "" {
		return "", errEmpty
	}
	query, err := gojq.Parse(expression)
	if err != nil {
		return "", err
	}
	return stringOrIteration.ReplaceAllStringFunc(query.String(), func(token string) string {
		if token == "[]" {
			return "[]?"
		}
		return token
	}), nil
}

func fromPointer(pointer string) (string, error) {
	if !jsonPointer.MatchString(pointer) {
		return "", errors.New("a JSON pointer starts with /, and has ~ only in ~0 and ~1")
	}
	var steps []string
	for token := range strings.SplitSeq(pointer[1:], "/") {
		step := field(strings.NewReplacer("~1", "/", "~0", "~").Replace(token))
		if index, err := strconv.ParseUint(token, 10, 31); err == nil {
			step = fmt.Sprintf("(%s, (arrays | .[%d]))", step, index)
		}
		steps = append(steps, step)
	}
	return strings.Join(steps, " | "), nil
}

func fromJSONPath(path string) (string, error) {
	if strings.TrimSpace(path) == "" {
		return "", errEmpty
	}
	parsed, err := jsonpath.Parse("", "{"+path+"}")
	if err != nil {
		return "", err
	} else if len(parsed.Root.Nodes) != 1 {
		return "", errors.New("write one path, without braces")
	}
	return fromNode(parsed.Root.Nodes[0])
}

func fromNode(node jsonpath.Node) (string, error) {
	switch node := node.(type) {
	case *jsonpath.ListNode:
		return fromNodes(node.Nodes, " | ")
	case *jsonpath.UnionNode:
		return fromNodes(node.Nodes, ", ")
	case *jsonpath.FieldNode:
		return field(node.Value), nil
	case *jsonpath.WildcardNode:
		return ".[]?", nil
	case *jsonpath.RecursiveNode:
		return "..", nil
	case *jsonpath.ArrayNode:
		return fromSlice(node.Params[0], node.Params[1], node.Params[2])
	case *jsonpath.FilterNode:
		return fromFilter(node)
	case *jsonpath.TextNode:
		return literal(node.Text), nil
	case *jsonpath.IntNode:
		return literal(node.Value), nil
	case *jsonpath.FloatNode:
		return literal(node.Value), nil
	case *jsonpath.BoolNode:
		return literal(node.Value), nil
	default:
		return "", errors.New("a field starts with a dot, and a string is in quotes")
	}
}

func fromNodes[N jsonpath.Node](nodes []N, operator string) (_ string, err error) {
	if len(nodes) == 0 {
		return ".", nil
	}
	parts := make([]string, len(nodes))
	for i, node := range nodes {
		if parts[i], err = fromNode(node); err != nil {
			return "", err
		}
	}
	return "(" + strings.Join(parts, operator) + ")", nil
}

func fromSlice(start, end, step jsonpath.ParamsEntry) (string, error) {
	last := "null"
	if end.Known && (end.Value != 0 || !end.Derived) { // [-1] comes as [-1:0]
		last = strconv.Itoa(end.Value)
	}
	if !step.Known {
		step.Value = 1
	} else if step.Value <= 0 {
		return "", errors.New("a step must be above 0")
	}
	return fmt.Sprintf("(arrays | .[keys | .[%d:%s] | .[range(0; length; %d)]])", start.Value, last, step.Value), nil
}

func fromFilter(filter *jsonpath.FilterNode) (string, error) {
	left, leftErr := fromNode(filter.Left)
	right, rightErr := fromNode(filter.Right)
	test := fmt.Sprintf("(%s | values)", left)
	switch filter.Operator {
	case "exists":
		test += " | true"
	case "==", "!=", "<", "<=", ">", ">=":
		test += fmt.Sprintf(" %s (%s | values)", filter.Operator, right)
	default:
		return "", fmt.Errorf("%s is no comparison", filter.Operator)
	}
	return fmt.Sprintf("(arrays | .[] | select(%s))", test), errors.Join(leftErr, rightErr)
}

func field(name string) string { return "(objects | .[" + literal(name) + "])" }

func literal(value any) string {
	text, _ := json.Marshal(value) // strings, booleans and parsed numbers always encode
	return string(text)
}
