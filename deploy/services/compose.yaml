# PROJECT=/your/folder POSTGRES_PASSWORD=... DAGSTER_LOGS_BUCKET=... docker compose -f deploy/services/compose.yaml up --build
name: daylake

x-daylake: &daylake
  build:
    context: ../..
    dockerfile: deploy/services/Dockerfile
  restart: unless-stopped
  init: true
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    DAGSTER_POSTGRES_URL: postgresql+psycopg2://dagster:${POSTGRES_PASSWORD:?}@postgres/dagster
    DAGSTER_LOGS_BUCKET: ${DAGSTER_LOGS_BUCKET:?the S3 bucket for the logs of runs}
    # Each of these is passed on if the shell has it.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
    CODE_HOST: code
    CODE_PORT: "4000"

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["history:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U dagster
      interval: 2s

  code:
    <<: *daylake
    command: dagster code-server start -m daylake.definitions --host 0.0.0.0 --port 4000
    volumes:
      - ${PROJECT:?the folder with daylake.toml}:/project:ro
      - lake:/lake

  daemon:
    <<: *daylake
    command: dagster-daemon run -w /dagster/workspace.yaml

  webserver:
    <<: *daylake
    command: dagster-webserver -w /dagster/workspace.yaml --host 0.0.0.0 --port 3000
    # The UI has no login, so only this host may reach it.
    ports: ["127.0.0.1:3000:3000"]

volumes:
  history:
  lake:
