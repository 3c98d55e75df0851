# The image for jobs/rayjob.yaml and jobs/rayservice.yaml: docker build -f jobs/Dockerfile -t raydet:0.1.0 .
FROM python:3.11-slim-bookworm
# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/raydet
COPY pyproject.toml constraints.txt README.md ./
COPY raydet raydet
COPY docs docs
RUN pip install --no-cache-dir --constraint constraints.txt . \
 && pip install --no-cache-dir --constraint constraints.txt --force-reinstall --no-deps opencv-python-headless
