# From the top of the repository: docker build --file infra/Dockerfile --tag tidemark:0.1.0 .
FROM python:3.11-slim AS build
RUN python -m venv /opt/tidemark
COPY . /source
RUN /opt/tidemark/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

FROM python:3.11-slim
COPY --from=build /opt/tidemark /opt/tidemark
ENV PATH=/opt/tidemark/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
WORKDIR /tmp
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENTRYPOINT ["tidemark"]
CMD ["--help"]
