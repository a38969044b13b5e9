# docker compose up                          the CPU service, at 127.0.0.1:8000
# docker compose --profile gpu up gpu        every GPU, at 127.0.0.1:8001
# docker compose --profile replicas up proxy CPU replicas behind nginx, at 127.0.0.1:8080
name: fieldcast

x-build-args: &build-args
  BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}

x-server: &server
  build:
    context: .
    args:
      <<: *build-args
      PIP_EXTRA_INDEX_URL: ${CPU_TORCH_INDEX:-}
  environment: &environment
    FIELDCAST_DEVICE: cpu
    FIELDCAST_API_KEYS: ${FIELDCAST_API_KEYS:-}
    # Without keys, only the loopback ports below keep others out. Keys, once set, always apply.
    FIELDCAST_ALLOW_ANONYMOUS: "true"
    FIELDCAST_ALLOWED_HOSTS: fieldcast,gpu,proxy
  volumes:
    - ${FIELDCAST_MODELS:-./bundles}:/models:ro
    - state:/state
  init: true
  restart: unless-stopped
  # The server waits up to 150 s for the requests that it has accepted.
  stop_grace_period: 160s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  fieldcast:
    <<: *server
    ports: ["127.0.0.1:8000:8000"]

  gpu:
    <<: *server
    profiles: [gpu]
    build:
      context: .
      args:
        <<: *build-args
        APT_PACKAGES: gcc libc6-dev
    environment:
      <<: *environment
      FIELDCAST_DEVICE: auto
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  replica:
    <<: *server
    profiles: [replicas]
    deploy:
      replicas: ${REPLICAS:-2}
      resources:
        limits:
          cpus: ${REPLICA_CPUS:-2}

  proxy:
    image: nginx:1.28-alpine
    profiles: [replicas]
    depends_on:
      replica: { condition: service_healthy }
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    ports: ["127.0.0.1:8080:8080"]
    stop_grace_period: 160s
    restart: unless-stopped

volumes:
  state:
