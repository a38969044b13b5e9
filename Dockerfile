# Any Debian or Ubuntu image that has Python 3.11 or later with its venv module.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
ARG TORCH=torch==2.13.0
# pip reads these. An index or a folder that holds torch's CPU build saves several gigabytes.
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT=/etc/ssl/certs/ca-certificates.crt
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/fieldcast && /opt/fieldcast/bin/pip install "${TORCH}"
COPY . /source
RUN /opt/fieldcast/bin/pip install "/source[mesh]"

FROM ${BASE_IMAGE}
# On a GPU, Triton compiles its launchers with gcc. The CPU engine needs no compiler.
ARG APT_PACKAGES=""
RUN if [ -n "${APT_PACKAGES}" ]; then \
        apt-get update \
        && apt-get install -y --no-install-recommends ${APT_PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && useradd --create-home --uid 10001 fieldcast \
    && install -d -o fieldcast -g fieldcast /models /state
COPY --from=build /opt/fieldcast /opt/fieldcast
ENV PATH=/opt/fieldcast/bin:${PATH} \
    FIELDCAST_HOST=0.0.0.0 \
    FIELDCAST_PORT=8000 \
    FIELDCAST_MODELS=/models \
    FIELDCAST_STATE=/state
USER 10001:10001
WORKDIR /home/fieldcast
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h, os; p = os.environ['FIELDCAST_PORT']; c = h.HTTPConnection('127.0.0.1', int(p) if p.isdigit() else 8000); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
# No shell stands in between, so SIGTERM reaches the server.
ENTRYPOINT ["fieldcast"]
CMD ["serve"]
