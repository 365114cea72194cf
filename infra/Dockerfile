# The image for the services, and the base for agents. Build it from the repository's top folder:
#
#   docker build -f infra/Dockerfile -t reachbus .
ARG PYTHON=3.11

FROM python:${PYTHON}-slim-bookworm AS build
ARG EXTRAS=server,postgres,mcp,llm
WORKDIR /source
COPY . .
RUN python -m venv /opt/reach \
    && /opt/reach/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:${PYTHON}-slim-bookworm
COPY --from=build /opt/reach /opt/reach
ENV PATH=/opt/reach/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /project
USER 65534:65534
CMD ["reach", "--help"]
