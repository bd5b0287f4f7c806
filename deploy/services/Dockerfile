# Build it from the repository's root. One image serves all three services.
FROM python:3.11-slim

COPY pyproject.toml README.md requirements.lock /source/
COPY daylake /source/daylake
COPY stock_pipeline /source/stock_pipeline
COPY ikyu_etl /source/ikyu_etl
COPY glue_flow /source/glue_flow
RUN pip install --no-cache-dir --constraint /source/requirements.lock "/source[postgres]" \
    && useradd --create-home daylake \
    && install -d -o daylake -m 0700 /dagster /lake
COPY --chown=daylake deploy/services/dagster.yaml deploy/services/workspace.yaml /dagster/

USER daylake
WORKDIR /lake
ENV DAGSTER_HOME=/dagster DAGSTER_EVENT_BATCH_SIZE=1000 DAYLAKE_HOME=/lake DAYLAKE_CONFIG=/project/daylake.toml
