# From the repository's root:
#   docker build -f deploy/Dockerfile -t pacsai .
#   docker build -f deploy/Dockerfile -t pacsai:cuda --target cuda .

# The full image, because pip compiles pyjpegls.
FROM python:3.14-trixie AS build-cpu
COPY . /src
RUN python -m venv /opt/pacsai && /opt/pacsai/bin/pip install --no-cache-dir /src

# CUDA and cuDNN come as wheels, and the host's NVIDIA runtime brings the driver.
FROM build-cpu AS build-cuda
RUN /opt/pacsai/bin/pip install --no-cache-dir "/src[gpu]"

FROM python:3.14-slim-trixie AS runtime
RUN groupadd --gid 10001 pacsai \
    && useradd --uid 10001 --gid pacsai --home-dir /var/lib/pacsai --shell /usr/sbin/nologin pacsai \
    && install -d -o pacsai -g pacsai -m 0700 /var/lib/pacsai
ENV PATH=/opt/pacsai/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    PACSAI_DATA_DIR=/var/lib/pacsai/data
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/pacsai
VOLUME /var/lib/pacsai
EXPOSE 11112 8080
ENTRYPOINT ["pacsai"]
CMD ["serve"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/pacsai /opt/pacsai
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PACSAI_WORKER__DEVICE=cuda

FROM runtime AS cpu
COPY --from=build-cpu /opt/pacsai /opt/pacsai
