package wire

import "fmt"

var errTooDeep = fmt.Errorf("%w: the limit is %d levels of JSON", ErrTooDeep, MaxNesting)

// CheckShape bounds what decoding a JSON text can cost, without allocating. A list entry
// of three bytes becomes a struct of hundreds, so entries must be paid for in bytes.
func CheckShape(json []byte) error {
	var isList [MaxNesting + 1]bool // by depth
	depth, entries, fields := 0, 0, 0
	for i := 0; i < len(json); i++ {
		switch json[i] {
		case '"':
			for i++; i < len(json) && json[i] != '"'; i++ {
				if json[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			if depth++; depth > MaxNesting {
				return errTooDeep
			}
			isList[depth] = json[i] == '['
			fallthrough
		case ',':
			if isList[depth] {
				entries++
			} else if depth == 1 {
				fields++
			}
		case '}', ']':
			depth = max(depth-1, 0)
		}
	}
	if limit := FreeListEntries + len(json)/BytesPerListEntry; entries > limit {
		return fmt.Errorf("%w: %d list entries, and the limit for %d bytes of JSON is %d", ErrOversize, entries, len(json), limit)
	}
	return checkAttributes(fields)
}

func checkAttributes(count int) error {
	if count > MaxAttributes {
		return fmt.Errorf("%w: %d user properties or top-level fields, and the limit is %d", ErrOversize, count, MaxAttributes)
	}
	return nil
}
