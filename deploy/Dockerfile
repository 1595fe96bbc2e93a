# From the project's root: docker build -f deploy/Dockerfile -t fraud-triage:0.1.0 .

FROM python:3.15.1-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY triage triage
COPY worker worker
RUN python -m venv /opt/fraud-triage \
 && /opt/fraud-triage/bin/pip install --constraint constraints.txt ".[avro,protobuf,json-schema,msk]"

FROM python:3.15.1-slim-trixie
COPY --from=build /opt/fraud-triage /opt/fraud-triage
RUN install --directory --owner 10001 --group 10001 /data
ENV PATH=/opt/fraud-triage/bin:$PATH FRAUD_TRIAGE_LISTEN=0.0.0.0:8300
USER 10001:10001
WORKDIR /data
EXPOSE 8300
ENTRYPOINT ["fraud-triage"]
CMD ["run"]
