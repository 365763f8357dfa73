# teambus and the starter help desk. From the repository's root: docker build -f deploy/Dockerfile -t teambus .

# Any image with a shell and Python 3.11 or later, with venv.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ARG EXTRAS=embeddings
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/teambus \
    && /opt/teambus/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/teambus /opt/teambus
ENV PATH=/opt/teambus/bin:$PATH HOME=/home/teambus PYTHONUNBUFFERED=1
# The code belongs to root. The home folder, where caches go, is all that the user can write.
RUN teambus init /app \
    && echo "teambus:x:10001:10001::$HOME:/bin/false" >>/etc/passwd \
    && mkdir -p "$HOME" \
    && chown 10001:10001 "$HOME"
USER 10001:10001
WORKDIR /app
ENTRYPOINT ["teambus"]
CMD ["--help"]
