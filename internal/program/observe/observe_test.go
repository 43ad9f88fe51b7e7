package observe_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/metric/noop"
	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/program/observe"
	"github.com/sluice/sluice/internal/telemetry"
)

// collector receives OTLP by HTTP and by gRPC on one port, and keeps the names that it saw.
type collector struct {
	url string

	mu    sync.Mutex
	names []string
}

type traceService struct {
	tracepb.UnimplementedTraceServiceServer
	*collector
}

func (s traceService) Export(_ context.Context, r *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	for _, resource := range r.GetResourceSpans() {
		for _, attr := range resource.GetResource().GetAttributes() {
			s.saw(attr.GetKey() + "=" + attr.GetValue().GetStringValue())
		}
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				s.saw(span.GetName())
			}
		}
	}
	return &tracepb.ExportTraceServiceResponse{}, nil
}

type metricsService struct {
	metricspb.UnimplementedMetricsServiceServer
	*collector
}

func (s metricsService) Export(_ context.Context, r *metricspb.ExportMetricsServiceRequest) (*metricspb.ExportMetricsServiceResponse, error) {
	for _, resource := range r.GetResourceMetrics() {
		for _, scope := range resource.GetScopeMetrics() {
			for _, metric := range scope.GetMetrics() {
				s.saw(metric.GetName())
			}
		}
	}
	return &metricspb.ExportMetricsServiceResponse{}, nil
}

func (c *collector) saw(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.names = append(c.names, name)
}

func (c *collector) seen() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.names)
}

func startCollector(t *testing.T) *collector {
	c := &collector{}
	traces, metrics := traceService{collector: c}, metricsService{collector: c}
	rpc := grpc.NewServer()
	tracepb.RegisterTraceServiceServer(rpc, traces)
	metricspb.RegisterMetricsServiceServer(rpc, metrics)
	decode := func(r *http.Request, into proto.Message) {
		body, err := io.ReadAll(r.Body)
		if err := errors.Join(err, proto.Unmarshal(body, into)); err != nil {
			t.Errorf("%s: %v", r.URL, err)
		}
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/v1/traces":
			if r.Header.Get("Content-Type") == "application/json" {
				c.saw("http/json")
				return
			}
			var request tracepb.ExportTraceServiceRequest
			decode(r, &request)
			c.saw("http/protobuf")
			_, _ = traces.Export(r.Context(), &request)
		case "/v1/metrics":
			var request metricspb.ExportMetricsServiceRequest
			decode(r, &request)
			_, _ = metrics.Export(r.Context(), &request)
		default:
			c.saw("grpc")
			rpc.ServeHTTP(w, r)
		}
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

// setEnv leaves only the given OTEL_* variables, written NAME=value.
func setEnv(t *testing.T, variables ...string) {
	for _, inherited := range os.Environ() {
		if name, _, _ := strings.Cut(inherited, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// work sets telemetry up and records one of everything.
func work(t *testing.T, prometheus bool) *observe.Telemetry {
	t.Helper()
	tel, err := observe.Setup(t.Context(), prometheus)
	if err != nil {
		t.Fatal(err)
	}
	tasks, err := telemetry.NewTasks(tel.TracerProvider, tel.MeterProvider, tel.Propagator)
	if err != nil {
		t.Fatal(err)
	}
	limiter, err := telemetry.NewLimiter(tel.MeterProvider, true, func() telemetry.LimiterSnapshot {
		return telemetry.LimiterSnapshot{Limits: []telemetry.LimitStats{{Limit: "mail", Admitted: 7, LearntRate: 2.5, OpenBreakers: []string{""}, LastStatus: new(int)}}}
	})
	if err != nil {
		t.Fatal(err)
	}
	_, err = tasks.ObserveParked(func(context.Context) ([]telemetry.Parked, error) {
		return []telemetry.Parked{{Queue: "default", Limit: "mail", Count: 3}}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	limiter.Paused(t.Context(), "mail", "not UTF-8 \xff", "api")
	limiter.KeyAdmitted(t.Context(), "mail", "acme", 1)
	tasks.Deferred(t.Context(), "default", "mail", "rate")
	tasks.ScheduleRun(t.Context(), "digest", "enqueued")
	_, span := tasks.Process(t.Context(), telemetry.Task{Queue: "default", Type: "\xff", Limit: "mail", Waited: time.Second})
	span.End(nil)
	return tel
}

func shutDown(t *testing.T, tel *observe.Telemetry) {
	t.Helper()
	if err := tel.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestOTLPReachesACollector(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			c := startCollector(t)
			setEnv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.url, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_SERVICE_NAME=mailer")
			shutDown(t, work(t, false))
			for _, want := range []string{protocol, "service.name=mailer", "process default", "sluice.admitted", "sluice.pauses"} {
				if !slices.Contains(c.seen(), want) {
					t.Errorf("%q is not among %q", want, c.seen())
				}
			}
		})
	}
}

func TestASignalIsExportedOnlyWhenAskedFor(t *testing.T) {
	for name, tt := range map[string]struct {
		env             []string
		traces, metrics bool
	}{
		"one endpoint": {env: []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=URL/v1/traces"}, traces: true},
		"one declined": {env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=URL", "OTEL_TRACES_EXPORTER=none"}, metrics: true},
		"disabled":     {env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=URL", "OTEL_SDK_DISABLED=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := startCollector(t)
			setEnv(t, strings.Fields(strings.ReplaceAll(strings.Join(tt.env, " "), "URL", c.url))...)
			shutDown(t, work(t, false))
			if seen := c.seen(); slices.Contains(seen, "process default") != tt.traces || slices.Contains(seen, "sluice.admitted") != tt.metrics {
				t.Errorf("received %q", seen)
			}
		})
	}
}

func TestNothingIsRecordedUnasked(t *testing.T) {
	setEnv(t, "OTEL_SERVICE_NAME=mailer")
	tel, err := observe.Setup(t.Context(), false)
	if err != nil {
		t.Fatal(err)
	}
	_, span := tel.TracerProvider.Tracer("test").Start(t.Context(), "test")
	if _, idle := tel.MeterProvider.(noop.MeterProvider); !idle || span.IsRecording() || tel.Metrics != nil {
		t.Errorf("providers are %T and %T", tel.TracerProvider, tel.MeterProvider)
	}
}

// console gives a function that reads what has been written to standard error since.
func console(t *testing.T) (read func() string) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	stderr := os.Stderr
	os.Stderr = file
	t.Cleanup(func() { os.Stderr, _ = stderr, file.Close() })
	return func() string {
		text, _ := os.ReadFile(file.Name())
		return string(text)
	}
}

func TestEveryExporterWorksOrWarns(t *testing.T) {
	for signal, recorded := range map[string]string{"TRACES": "process default", "METRICS": "sluice.admitted", "LOGS": ""} {
		for value, want := range map[string]struct{ otlp, console, prometheus, warns bool }{
			"otlp":                     {otlp: true, warns: signal == "LOGS"},
			"console":                  {console: true},
			"logging":                  {console: true},
			"none":                     {},
			"prometheus":               {prometheus: signal == "METRICS", warns: signal != "METRICS"},
			"zipkin":                   {warns: true},
			"jaeger":                   {warns: true},
			"otlp/stdout":              {warns: true},
			" Console , OTLP,,console": {otlp: true, console: true, warns: signal == "LOGS"},
			"zipkin,console":           {console: true, warns: true},
			"otlp,none":                {warns: true},
		} {
			variable := "OTEL_" + signal + "_EXPORTER"
			t.Run(variable+"="+value, func(t *testing.T) {
				c, printed := startCollector(t), console(t)
				setEnv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.url, variable+"="+value)
				tel := work(t, false)
				shutDown(t, tel)
				if warned := strings.Contains(strings.Join(tel.Warnings, " "), variable); warned != want.warns {
					t.Errorf("warnings: %q", tel.Warnings)
				}
				if (tel.Metrics != nil) != want.prometheus || (tel.MetricsAddress == "localhost:9464") != want.prometheus {
					t.Errorf("metrics are served at %q", tel.MetricsAddress)
				}
				if times := strings.Count(printed(), `"Name":"`+recorded+`"`); signal != "LOGS" &&
					(slices.Contains(c.seen(), recorded) != want.otlp || (times > 0) != want.console || times > 1) {
					t.Errorf("sent %q, and printed %.200q", c.seen(), printed())
				}
			})
		}
	}
}

func TestOTLPAsJSONIsOnlyForTraces(t *testing.T) {
	c := startCollector(t)
	setEnv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.url, "OTEL_EXPORTER_OTLP_PROTOCOL=http/json")
	tel := work(t, false)
	shutDown(t, tel)
	if len(tel.Warnings) != 1 || !slices.Contains(c.seen(), "http/json") || !slices.Contains(c.seen(), "sluice.admitted") {
		t.Errorf("warned %q, and sent %q", tel.Warnings, c.seen())
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	for _, bad := range []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=user:hunter2@127.0.0.1:4318",
		"OTEL_EXPORTER_OTLP_METRICS_PROTOCOL=thrift",
	} {
		setEnv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+startCollector(t).url, bad)
		name, _, _ := strings.Cut(bad, "=")
		if _, err := observe.Setup(t.Context(), false); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func get(t *testing.T, server *observe.Server, path string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+server.Addr()+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(body)
}

func serve(t *testing.T, site observe.Site) *observe.Server {
	t.Helper()
	site.Dashboard = http.NotFoundHandler()
	server, err := observe.Serve("127.0.0.1:0", site)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return server
}

func TestPrometheusScrapesTheMetrics(t *testing.T) {
	setEnv(t)
	tel := work(t, true)
	defer shutDown(t, tel)
	_, page := get(t, serve(t, observe.Site{Metrics: tel.Metrics}), "/metrics")
	for _, want := range []string{
		`sluice_admitted_total{sluice_limit="mail"} 7`,
		`sluice_parked{sluice_limit="mail",sluice_queue="default"} 3`,
		`sluice_wait_duration_seconds_count{sluice_limit="mail",sluice_queue="default"} 1`,
		"go_goroutines",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("%s is not in\n%s", want, page)
		}
	}
}

func TestReadinessFollowsRedisAndHealthDoesNot(t *testing.T) {
	var away atomic.Bool
	server := serve(t, observe.Site{Ready: func(context.Context) error {
		if away.Load() {
			return errors.New("WRONGPASS for user hunter2")
		}
		return nil
	}})
	if code, _ := get(t, server, "/readyz"); code != http.StatusOK {
		t.Errorf("/readyz = %d", code)
	}
	away.Store(true)
	if code, body := get(t, server, "/readyz"); code != http.StatusServiceUnavailable || strings.Contains(body, "hunter2") {
		t.Errorf("/readyz with Redis away = %d %q", code, body)
	}
	if code, _ := get(t, server, "/healthz"); code != http.StatusOK {
		t.Errorf("/healthz with Redis away = %d", code)
	}
	if _, err := observe.Serve(server.Addr(), observe.Site{}); err == nil || !strings.Contains(err.Error(), server.Addr()) {
		t.Errorf("a port in use: %v", err)
	}
}
