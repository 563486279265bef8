package kube

import (
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The API server has no code of its own for these failures, so only its words tell them apart.

// IsDenied reports whether an admission webhook or policy refused a write. It may change its mind.
func IsDenied(err error) bool { return serverSays(err, " denied the request", " denied request") }

// IsWebhookDown reports whether a write failed because an admission webhook did not answer.
func IsWebhookDown(err error) bool { return serverSays(err, "failed calling webhook") }

var errUnencodable = errors.New("the object cannot be encoded")

// IsInvalid reports whether a write failed for its own form or size, so that it would fail again.
func IsInvalid(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || errors.Is(err, errUnencodable) ||
		apierrors.IsRequestEntityTooLargeError(err) || serverSays(err, "request is too large", "message larger than max")
}

func serverSays(err error, phrases ...string) bool {
	status, fromServer := errors.AsType[*apierrors.StatusError](err)
	return fromServer && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(status.Error(), phrase) })
}
