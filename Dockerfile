FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/tidemill --root /installed

FROM debian:bookworm-slim
# tini collects what the commands of pipelines leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/tidemill --create-home tidemill
COPY --from=build /installed/bin/tidemill /usr/local/bin/
USER 10001
WORKDIR /var/lib/tidemill
ENV TIDEMILL_HOME=/var/lib/tidemill/home
VOLUME /var/lib/tidemill
EXPOSE 8470
ENTRYPOINT ["tini", "--", "tidemill"]
CMD ["serve", "--listen=0.0.0.0:8470"]
