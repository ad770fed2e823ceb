# A server of a converted model or a collection, without PyTorch. From the repository's root:
#   docker build -f packaging/server/Dockerfile -t fheformer .
# docs/operating.md says how to run it.
FROM python:3.12-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++
COPY CMakeLists.txt LICENSE /source/
COPY csrc /source/csrc
COPY fheformer /source/fheformer
COPY packaging/runtime/pyproject.toml packaging/runtime/README.md /source/
RUN python -m venv /opt/fheformer && /opt/fheformer/bin/pip install --no-cache-dir /source

FROM python:3.12-slim-bookworm
COPY --from=build /opt/fheformer /opt/fheformer
RUN useradd --system --uid 900 fheformer && install -d -o fheformer -m 700 /state
USER 900
ENV XDG_STATE_HOME=/state XDG_CACHE_HOME=/state/cache
VOLUME /state
EXPOSE 8000
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["/opt/fheformer/bin/fheformer", "serve", "/model", "--host", "0.0.0.0", "--tokens", "/run/secrets/tokens"]
