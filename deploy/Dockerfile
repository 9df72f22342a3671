# From the repository's root:  docker build -f deploy/Dockerfile -t ringmq .
# It runs only with a seccomp profile that allows io_uring; see docs/deployment.md.

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package ringmq

FROM debian:bookworm-slim
RUN useradd --system --uid 883 --user-group --home-dir /var/lib/ringmq ringmq \
 && install -d -m 700 -o ringmq -g ringmq /var/lib/ringmq
COPY --from=build /source/target/release/ringmq /usr/bin/
COPY deploy/ringmq.toml /etc/ringmq/
USER 883
VOLUME /var/lib/ringmq
EXPOSE 1883 8883 18083
HEALTHCHECK --start-period=5m CMD ["ringmq", "ctl", "--data-dir", "/var/lib/ringmq", "status"]
ENTRYPOINT ["ringmq", "serve", "--config", "/etc/ringmq/ringmq.toml", "--data-dir", "/var/lib/ringmq"]
