# `veilql host`, which has no keys. docs/deployment.md shows how to run it.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --no-default-features --root /opt/veilql --path cli

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 veilql \
    && install --directory --owner veilql /store
COPY --from=build /opt/veilql/bin/veilql /usr/local/bin/
USER 10001
VOLUME /store
EXPOSE 7311
ENTRYPOINT ["veilql", "host", "/store", "--listen", "0.0.0.0:7311"]
