# From the repository's root, with deploy.env made from deploy.env.example:
#   docker compose --env-file deploy.env -f docker/compose.yaml --profile rehearsal up --build
#   docker compose --env-file deploy.env -f docker/compose.yaml --profile live up --build -d
# Every service has a profile, so that a rehearsal never starts the live campaign.
name: erisk

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  # So that an LLM on the host has the same address as it has outside a container.
  network_mode: host
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-models: &models
  type: bind
  source: ${HOST_MODELS:?set HOST_MODELS in deploy.env to the absolute path of the model folder}
  target: /models
  read_only: true
  bind: {create_host_path: false}

# Compose's own parser would expand `$` in a token. The client parses the values instead.
x-settings: &settings
  - path: ../deploy.env
    format: raw

x-environment: &environment
  ERISK_RAW_VALUES: "1"
  ERISK_DB: /data/campaign.db
  ERISK_MODELS: /models
  ERISK_CACHE: /data/.cache/erisk-client

services:
  client:
    <<: *image
    profiles: [live]
    entrypoint: [sh, /opt/erisk/supervise.sh, erisk]
    command: [run]
    restart: unless-stopped
    stop_grace_period: 30s
    env_file: *settings
    environment: *environment
    volumes: [campaign:/data, *models]
    healthcheck:
      test: [CMD, erisk, status, --check]
      interval: 60s
      start_period: 120s

  practice:
    <<: *image
    profiles: [rehearsal]
    command:
      - serve
      - /rehearsal/${REHEARSAL_CORPUS_NAME:-corpus.jsonl}
      - --port=${REHEARSAL_PORT:-8731}
      - --protocol=${ERISK_PROTOCOL:-discussions}
      - --faults=${REHEARSAL_FAULTS:-0.05}
      - --stall=5
    volumes:
      - type: bind
        source: ${HOST_CORPUS:-/corpus}
        target: /rehearsal/${REHEARSAL_CORPUS_NAME:-corpus.jsonl}
        read_only: true
        bind: {create_host_path: false}

  # It gets neither the real token and server, nor the live volume.
  rehearsal:
    <<: *image
    profiles: [rehearsal]
    depends_on: [practice]
    # An option outranks whatever deploy.env says.
    command: [run, "--server=http://127.0.0.1:${REHEARSAL_PORT:-8731}/challenge-service"]
    env_file: *settings
    environment:
      <<: *environment
      ERISK_TOKEN: rehearsal
      ERISK_NOTIFY: ""
      ERISK_MAX_TIME: ""
      ERISK_SETTLE: ""
      ERISK_RETRY_WAIT: "1"
      ERISK_RETRY_MAX_WAIT: "10"
    volumes: [*models]

volumes:
  campaign:
