# First run `cargo vendor > vendor.toml`, so that the build needs no network and no credentials.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --frozen --config vendor.toml && cp target/release/GAME_NAME /game

FROM ${BASE_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /game /usr/local/bin/GAME_NAME
USER 65532:65532
ENTRYPOINT ["GAME_NAME"]
