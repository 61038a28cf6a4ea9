# Any glibc base with libstdc++, and with Python 3.11 or later and its venv module.
ARG BASE=python:3.13-slim-trixie

FROM ${BASE} AS build
WORKDIR /src
# pip stays in a venv of its own, which the result does not get.
RUN python3 -m venv /opt/pip && python3 -m venv --without-pip /opt/corewarden
ENV INSTALL="/opt/pip/bin/pip --python /opt/corewarden/bin/python install --no-deps --no-compile --no-cache-dir"
COPY requirements.txt deploy/image/unused.txt ./
RUN $INSTALL --only-binary :all: -r requirements.txt \
    && cd /opt/corewarden/lib/python3*/site-packages \
    && rm -r $(grep -v '^#' /src/unused.txt)
COPY pyproject.toml README.md ./
COPY agent agent
RUN $INSTALL . && python3 -m compileall -q --invalidation-mode unchecked-hash /opt/corewarden/lib

FROM ${BASE}
COPY --from=build /opt/corewarden /opt/corewarden
ENV PATH=/opt/corewarden/bin:/usr/local/bin:/usr/bin:/bin
# Importing every module fails the build if too much was pruned. It also compiles the parts of the
# standard library that the agent uses, which it could not cache on a read-only root.
RUN rm -rf /usr/local/bin/pip* /usr/local/lib/python3*/site-packages/pip* /usr/local/lib/python3*/ensurepip \
    && python -c "import corewarden, importlib, pkgutil; \
[importlib.import_module(m.name) for m in pkgutil.walk_packages(corewarden.__path__, 'corewarden.') if '__main__' not in m.name]"
LABEL org.opencontainers.image.title=corewarden \
      org.opencontainers.image.description="A node agent that keeps Kubernetes' exclusive CPUs accounted for"
EXPOSE 9770
ENTRYPOINT ["corewarden"]
CMD ["run"]
