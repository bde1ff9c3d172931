# From the root of the repository: docker build -f docs/deploy/Dockerfile -t rollcall .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=unknown
RUN make dist PLATFORMS=linux-$TARGETARCH VERSION=$VERSION && mkdir /empty

FROM scratch
ARG TARGETARCH
COPY --from=build /src/dist/controller-linux-$TARGETARCH /usr/local/bin/controller
COPY --from=build --chown=65532:65532 /empty /var/lib/rollcall
USER 65532:65532

# Mount the node's ca.crt, tls.crt and tls.key at /etc/rollcall/tls, and give it --advertise.
ENV ROLLCALL_DATA_DIR=/var/lib/rollcall
ENV ROLLCALL_LISTEN=:7400
ENV ROLLCALL_HTTP_LISTEN=:7480
ENV ROLLCALL_TLS_DIR=/etc/rollcall/tls
VOLUME /var/lib/rollcall
EXPOSE 7400 7480
ENTRYPOINT ["/usr/local/bin/controller"]
CMD ["serve"]
