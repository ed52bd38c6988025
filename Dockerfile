ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && cp target/release/nebula-mesh /nebula-mesh

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=nebula-mesh \
      org.opencontainers.image.description="One seamless multiplayer world on many game servers"
# The roots that OpenID issuers, Prometheus and Postgres are checked against.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /nebula-mesh /usr/local/bin/nebula-mesh
USER 65532:65532
EXPOSE 7000/udp 7000/tcp 7080/tcp 7100/udp 7101/tcp 9100/tcp
ENTRYPOINT ["nebula-mesh"]
