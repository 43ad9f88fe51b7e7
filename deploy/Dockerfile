# From the repository's root: docker build -f deploy/Dockerfile -t sluice:local .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# .dockerignore lets only the source through.
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /image/worker ./cmd/worker
# The binary has the time zones in it. It needs roots for TLS, and /tmp for input from a pipe.
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt && install -d -m 1777 /image/tmp
# The state folder is for a refresh token that the worker replaces.
RUN install -d -m 1777 /image/state

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV SLUICE_CONFIG=/etc/sluice/sluice.yaml XDG_STATE_HOME=/state
EXPOSE 8080
ENTRYPOINT ["/worker"]
CMD ["run", "--listen", ":8080"]
