# A trial network over TLS: a hub with no rows, two agents that it pulls from, and two sites that push.
# See docs/deployment.md.

x-container: &container
  build:
    context: .
    args:
      VOLUMES: >-
        /site/state /site/secrets /network/authority
        /network/ky/state /network/ky/secrets /network/mn/state /network/mn/secrets
        /network/ms/secrets /network/ny/secrets /network/coordinator/state /network/coordinator/secrets
  # Under umask 027, only the group of the clone can read the files that are mounted from it.
  group_add: ["${CLONE_GID:-1000}"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *container
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, python, /opt/transsmap/healthcheck.py, secrets/ca.crt]
    interval: 5s
    timeout: 10s
    start_period: 60s

x-agent: &agent
  <<: *service
  command: [transsmap, agent, serve, site.toml]
  depends_on:
    setup: { condition: service_completed_successfully }

# Opens no port. It makes its release, pushes it to the hub, and ends.
x-pusher: &pusher
  <<: *container
  command: [sh, -c, "transsmap agent release site.toml && transsmap agent push site.toml"]
  logging: { driver: none } # what a release tells its owner holds counts, so it is for the terminal only
  healthcheck: { disable: true }
  depends_on:
    coordinator: { condition: service_healthy }

services:
  # Makes the certificates and tokens, and later renews the certificates. It sees no rows and has no network.
  setup:
    <<: *container
    command: [sh, first-start.sh, coordinator, "ms ny", ky, mn]
    working_dir: /network
    network_mode: none
    healthcheck: { disable: true }
    volumes:
      - ./deploy/first-start.sh:/network/first-start.sh:ro
      - authority:/network/authority
      - ./deploy/ky/site.toml:/network/ky/site.toml:ro
      - ky-secrets:/network/ky/secrets
      - ky-state:/network/ky/state
      - ./deploy/mn/site.toml:/network/mn/site.toml:ro
      - mn-secrets:/network/mn/secrets
      - mn-state:/network/mn/state
      - ms-secrets:/network/ms/secrets
      - ny-secrets:/network/ny/secrets
      - ./deploy/coordinator/coordinator.toml:/network/coordinator/coordinator.toml:ro
      - coordinator-secrets:/network/coordinator/secrets
      - coordinator-state:/network/coordinator/state

  ky:
    <<: *agent
    volumes:
      - ./deploy/study.toml:/site/study.toml:ro
      - ./deploy/ky/site.toml:/site/site.toml:ro
      - ./deploy/ky/rows.csv:/site/rows.csv:ro
      - ky-secrets:/site/secrets:ro
      - ky-state:/site/state

  mn:
    <<: *agent
    volumes:
      - ./deploy/study.toml:/site/study.toml:ro
      - ./deploy/mn/site.toml:/site/site.toml:ro
      - ./deploy/mn/rows.csv:/site/rows.csv:ro
      - mn-secrets:/site/secrets:ro
      - mn-state:/site/state

  ms:
    <<: *pusher
    volumes:
      - ./deploy/study.toml:/site/study.toml:ro
      - ./deploy/ms/site.toml:/site/site.toml:ro
      - ./deploy/ms/rows.csv:/site/rows.csv:ro
      - ms-secrets:/site/secrets:ro
      - ms-state:/site/state

  # A site of under 50 people.
  ny:
    <<: *pusher
    volumes:
      - ./deploy/study.toml:/site/study.toml:ro
      - ./deploy/ny/site.toml:/site/site.toml:ro
      - ./deploy/ny/rows.csv:/site/rows.csv:ro
      - ny-secrets:/site/secrets:ro
      - ny-state:/site/state

  coordinator:
    <<: *service
    command: [transsmap, coordinator, serve, coordinator.toml]
    ports: ["127.0.0.1:8100:8100"]
    depends_on:
      ky: { condition: service_healthy }
      mn: { condition: service_healthy }
    volumes:
      - ./deploy/study.toml:/site/study.toml:ro
      - ./deploy/coordinator/coordinator.toml:/site/coordinator.toml:ro
      - coordinator-secrets:/site/secrets:ro
      - coordinator-state:/site/state

volumes:
  authority:
  ky-secrets:
  ky-state:
  mn-secrets:
  mn-state:
  ms-secrets:
  ms-state:
  ny-secrets:
  ny-state:
  coordinator-secrets:
  coordinator-state:
