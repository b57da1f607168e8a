# Builds a static image that runs as a non-root user. Run it at the root of the repository:
#
#   docker build -f kube/deploy/Dockerfile -t kubectl-snug .
#   docker build -f kube/deploy/Dockerfile -t snug-scheduler --build-arg COMMAND=snug-scheduler .
FROM golang:1.27 AS build
ARG COMMAND=kubectl-snug
COPY . /src
WORKDIR /src/kube/cmd/${COMMAND}
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /snug .

FROM scratch
COPY --from=build /snug /snug
USER 65532:65532
ENTRYPOINT ["/snug"]
