ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev python3-venv
COPY . /src
RUN python3 -m venv /opt/sheetbend \
    && /opt/sheetbend/bin/pip install --no-cache-dir '/src[redis]' \
    && /opt/sheetbend/bin/sheetbend --version | grep -F '(compiled)'

FROM python
COPY --from=build /opt/sheetbend /opt/sheetbend
RUN useradd --uid 10053 --no-create-home --shell /usr/sbin/nologin sheetbend \
    && install -d -o sheetbend -m 700 /var/lib/sheetbend \
    && install -d /etc/sheetbend/conf.d \
    && install -m 644 /opt/sheetbend/lib/*/site-packages/sheetbend/conf/container.toml /etc/sheetbend/sheetbend.toml
# The variable lets `sheetbend stats` and the like find the server without --config.
ENV PATH=/opt/sheetbend/bin:$PATH XDG_STATE_HOME=/var/lib
USER 10053
# Nothing else is written, so the root can be read-only.
VOLUME /var/lib/sheetbend
EXPOSE 8053 8053/udp 8853 8853/udp 8443 8443/udp
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["sheetbend", "stats", "--config", "/etc/sheetbend/sheetbend.toml"]
ENTRYPOINT ["sheetbend"]
CMD ["serve", "--config", "/etc/sheetbend/sheetbend.toml"]
