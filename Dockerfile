FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
# For example, --build-arg EXTRAS="[sql,stats-files]"
ARG EXTRAS=""
# The last step undoes the umask of the clone.
RUN python -m venv /opt/transsmap \
    && /opt/transsmap/bin/pip install --no-cache-dir -c constraints.txt ".$EXTRAS" \
    && cp deploy/healthcheck.py /opt/transsmap \
    && chmod -R a+rX /opt/transsmap

FROM python:3.11-slim
COPY --from=build /opt/transsmap /opt/transsmap
ENV PATH=/opt/transsmap/bin:$PATH PYTHONDONTWRITEBYTECODE=1
# A new volume takes the owner of the folder that it covers, so each mount point is made here.
ARG VOLUMES="/site/state"
RUN useradd --uid 10001 --user-group --no-create-home transsmap \
    && install -d -o transsmap -g transsmap -m 700 $VOLUMES
USER 10001:10001
WORKDIR /site
EXPOSE 8100 8101
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s CMD ["python", "/opt/transsmap/healthcheck.py"]
CMD ["transsmap", "agent", "serve", "site.toml"]
