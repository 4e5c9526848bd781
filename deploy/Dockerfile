# From the repository's root: docker build -f deploy/Dockerfile -t fuse .
# It needs no security option: its config chooses the sandbox level of docs/landlock.md.
FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates git libseccomp2 openssh-client python3 ripgrep tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
RUN python3 -m venv /tools && /tools/bin/pip install uv
COPY . /source
RUN /tools/bin/uv venv --python /usr/bin/python3 /opt/fuse \
    && /tools/bin/uv pip install --python /opt/fuse/bin/python --compile-bytecode \
        --link-mode copy --constraints /source/requirements.lock /source

FROM base
COPY --from=build /opt/fuse /opt/fuse
RUN useradd --create-home --uid 1000 fuse \
    && install -d -o fuse -g fuse -m 700 /home/fuse/.fuse
COPY --chown=fuse:fuse deploy/config.yml /home/fuse/.fuse/config.yml
USER fuse
WORKDIR /home/fuse
ENV PATH=/opt/fuse/bin:$PATH
EXPOSE 8787
# tini reaps what a killed sandbox leaves, and passes SIGTERM and SIGHUP on.
ENTRYPOINT ["tini", "--", "fuse"]
CMD ["loop-serve-net", "--addr", "0.0.0.0:8787"]
