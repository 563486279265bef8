package testbed

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape. A histogram appears as its _count, _sum and _bucket series.
type Metrics model.Vector

// Scrape reads http://addr/metrics.
func Scrape(ctx context.Context, addr string) (Metrics, error) {
	text, err := Get(ctx, "http://"+addr+"/metrics")
	if err != nil {
		return nil, err
	}
	return parseMetrics(text)
}

// Metrics scrapes the API server, without the buckets, which are most of the text. All embedded hubs of a process share their counters.
func (h *Hub) Metrics(ctx context.Context) (Metrics, error) {
	text, err := h.Kube.RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	isBucket := func(line []byte) bool { return bytes.Contains(line, []byte("_bucket{")) }
	return parseMetrics(bytes.Join(slices.DeleteFunc(slices.Collect(bytes.Lines(text)), isBucket), nil))
}

func parseMetrics(text []byte) (Metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	var all Metrics
	for _, family := range families {
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		if err != nil {
			return nil, err
		}
		all = append(all, samples...)
	}
	return all, nil
}

// Sum adds up the series of a metric that match every "label=value", or "label=one|other".
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, sample := range m {
		differs := func(label string) bool {
			key, values, _ := strings.Cut(label, "=")
			return !slices.Contains(strings.Split(values, "|"), string(sample.Metric[model.LabelName(key)]))
		}
		if string(sample.Metric[model.MetricNameLabel]) == name && !slices.ContainsFunc(labels, differs) {
			sum += float64(sample.Value)
		}
	}
	return sum
}

// Writes is the number of write requests in a hub's Metrics, failed ones included.
// Narrow it with labels such as "resource=manifestworks" or "subresource=status".
func (m Metrics) Writes(labels ...string) int {
	return int(m.Sum("apiserver_request_total", append([]string{"verb=POST|PUT|PATCH|APPLY|DELETE"}, labels...)...))
}
