# For `watch` and `serve`. The base is a Debian or an Ubuntu with Python 3.10 or later.
ARG BASE=debian:bookworm-slim
FROM $BASE
ARG EXTRAS=cpu,live

RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    ca-certificates python3-venv && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md LICENSE /tmp/source/
COPY edgecount /tmp/source/edgecount
# With the system's packages, since a Jetson's base brings TensorRT.
RUN python3 -m venv --system-site-packages /opt/edgecount && \
    /opt/edgecount/bin/pip install --no-cache-dir "/tmp/source[$EXTRAS]" && rm -rf /tmp/source
RUN useradd --uid 10001 --groups video --home-dir /site --create-home --skel /dev/null edgecount

ENV PATH=/opt/edgecount/bin:$PATH
ENV XDG_CACHE_HOME=/site/.cache
# NVIDIA's container runtime brings the driver in only for an image that asks for it.
ENV NVIDIA_VISIBLE_DEVICES=all
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER 10001
WORKDIR /site
EXPOSE 8080
ENTRYPOINT ["edgecount"]
CMD ["serve", "people", "--address", "0.0.0.0"]
