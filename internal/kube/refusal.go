package kube

import (
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The API server has no code of its own for these failures, so only its words tell them apart.

// IsDenied reports whether an admission webhook or policy refused a write. It may change its mind.
func IsDenied(err error) bool { return hubSays(err, " denied the request", " denied request") }

// IsWebhookDown reports whether a write failed because an admission webhook did not answer.
func IsWebhookDown(err error) bool { return hubSays(err, "failed calling webhook") }

func isTooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) || hubSays(err, "request is too large", "message larger than max")
}

func hubSays(err error, phrases ...string) bool {
	status, fromHub := errors.AsType[*apierrors.StatusError](err)
	return fromHub && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(status.Error(), phrase) })
}
