# The starter help desk: NATS, a coordinator, and a service for each agent. docs/reference/deployment.md has the commands.

x-teambus: &teambus
  image: teambus:local
  depends_on: [nats]
  # Also what starts a process again if it came up before NATS did.
  restart: unless-stopped
  # Python as process 1 would not reap what a toolset's commands leave behind.
  init: true
  # SIGTERM lets the step under way finish, and a tool may take 300 s by default.
  stop_grace_period: 330s
  read_only: true
  tmpfs: [/tmp]
  volumes: ["home:/home/teambus"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz', timeout=3)"]
    interval: 10s
    start_period: 60s

x-worker: &worker
  <<: *teambus
  # So that workers stop first, while a coordinator can still take their last reports.
  depends_on: [nats, coordinator]
  environment:
    NATS_URL: nats://nats:4222
    NATS_USER: worker
    NATS_PASSWORD: ${WORKER_PASSWORD:?set it in deploy/.env}
    # Passed on if they are set.
    TEAMBUS_MODEL:
    OPENAI_BASE_URL:
    OPENAI_API_KEY:

services:
  nats:
    image: ${NATS_IMAGE:-nats:2.10}
    command: [--config, /etc/teambus/single.conf]
    restart: unless-stopped
    environment:
      # The server parses these as configuration. The inner quotes keep a password such as 12k a string.
      CLIENT_PASSWORD: '"${CLIENT_PASSWORD:?set it in deploy/.env}"'
      COORDINATOR_PASSWORD: '"${COORDINATOR_PASSWORD:?set it in deploy/.env}"'
      WORKER_PASSWORD: '"${WORKER_PASSWORD:?set it in deploy/.env}"'
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:8222:8222"]
    read_only: true
    volumes: ["./nats:/etc/teambus:ro", "data:/data"]
    security_opt: ["no-new-privileges:true"]

  coordinator:
    <<: *teambus
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BASE: ${BASE_IMAGE:-python:3.11-slim}
    command: [coordinator, helpdesk.py, --health-port, "8080"]
    environment:
      NATS_URL: nats://nats:4222
      NATS_USER: coordinator
      NATS_PASSWORD: ${COORDINATOR_PASSWORD:?set it in deploy/.env}

  triage:
    <<: *worker
    command: [worker, helpdesk.py, --agent, triage, --health-port, "8080"]

  orders:
    <<: *worker
    command: [worker, helpdesk.py, --agent, orders, --health-port, "8080"]

  policies:
    <<: *worker
    command: [worker, helpdesk.py, --agent, policies, --health-port, "8080"]

  shipping:
    <<: *worker
    command: [worker, shipping.py, --health-port, "8080"]

  # For `docker compose run --rm client submit helpdesk "..."`.
  client:
    <<: *teambus
    profiles: [client]
    restart: "no"
    healthcheck: {disable: true}
    environment:
      NATS_URL: nats://nats:4222
      NATS_USER: client
      NATS_PASSWORD: ${CLIENT_PASSWORD:?set it in deploy/.env}

volumes:
  data:
  home:
