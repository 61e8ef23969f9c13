# docker compose up                     8 users, 50 rounds; the result lands in runs/
# USERS=16 ROUNDS=20 docker compose up  docs/docker.md lists the variables
# DATA=city.npz docker compose up       your own channels
#
# Across machines (docs/two-machines.md):
# docker compose up station
# SERVER=HOST:8080 USERS=4 docker compose up remote-user

# Root only reads the credentials, copies private mounts, and gives runs/ to the owner of this clone.
# The process then drops root and these capabilities.
x-fedspim: &fedspim
  image: fedspim:${COMPOSE_PROJECT_NAME}
  user: root
  cap_drop: [ALL]
  cap_add: [CHOWN, DAC_OVERRIDE, SETGID, SETUID]
  security_opt: [no-new-privileges:true]
  restart: on-failure:3
  entrypoint: [python, -m, fedspim.cli.container]

x-built: &built
  <<: *fedspim
  build: .
  pull_policy: build

x-settings: &settings
  REPLICAS: ${USERS:-8}
  USERS: ${USERS:-}
  ROUNDS: ${ROUNDS:-}
  DROPOUT: ${DROPOUT:-}
  SEED: ${SEED:-}
  PRESET: ${PRESET:-}
  CONFIG: ${CONFIG:-}
  SET: ${SET:-}

x-files: &files
  PLUGIN: ${PLUGIN:-}
  DATA: ${DATA:-}
  TRUTH: ${TRUTH:-}
  VARIABLE: ${VARIABLE:-}
  TRUTH_VARIABLE: ${TRUTH_VARIABLE:-}
  AXES: ${AXES:-}
  CONJUGATE: ${CONJUGATE:-}
  SPLIT: ${SPLIT:-}
  UNIT: ${UNIT:-}
  HAS_HEADER: ${HAS_HEADER:-}

x-mounts:
  - &runs ./runs:/work/runs
  - &clone-owner ./docker-compose.yml:/work/clone-owner:ro
  - &existing
    type: bind
    read_only: true
    bind: {create_host_path: false}
  - &config
    <<: *existing
    source: ${CONFIG:-/dev/null}
    target: /work/CONFIG
  - &plugin
    <<: *existing
    source: ${PLUGIN:-/dev/null}
    target: /work/PLUGIN
  - &data
    <<: *existing
    source: ${DATA:-/dev/null}
    target: /work/DATA
  - &truth
    <<: *existing
    source: ${TRUTH:-/dev/null}
    target: /work/TRUTH

services:
  server:
    <<: *built
    environment:
      <<: [*settings, *files]
      SERVICE: server
    volumes: [*runs, *clone-owner, *config, *plugin, *data, *truth]
    # Users start once the port is open, so a bad setting ends `up` at once.
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8080"]
      interval: 1s
      start_period: 10m

  user:
    <<: *fedspim
    pull_policy: never
    environment:
      <<: *files
      SERVICE: user
    volumes: [*plugin, *data, *truth]
    deploy:
      replicas: ${USERS:-8}
    depends_on:
      server:
        condition: service_healthy

  station:
    <<: *built
    profiles: [across-machines]
    environment:
      <<: *settings
      PLUGIN: ${PLUGIN:-}
      SERVICE: station
    volumes:
      - *runs
      - *clone-owner
      - *config
      - *plugin
      - <<: *existing
        source: ${CREDENTIALS:-./credentials}/server
        target: /work/credentials/server
    networks: [outside]
    ports: ["${PORT:-8080}:8080"]

  remote-user:
    <<: *built
    profiles: [across-machines]
    environment:
      <<: *files
      SERVER: ${SERVER:-}
      MIN_BATCH_SIZE: ${MIN_BATCH_SIZE:-}
      SERVICE: remote-user
    volumes:
      - *plugin
      - *data
      - *truth
      - <<: *existing
        source: ${CREDENTIALS:-./credentials}/users
        target: /work/credentials
    networks: [outside]
    extra_hosts: ["host.docker.internal:host-gateway"]
    deploy:
      replicas: ${USERS:-1}

networks:
  default:
    internal: true
  outside:
