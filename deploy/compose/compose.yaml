# pacsai with Celery workers, PostgreSQL, Redis and an Orthanc that forwards its radiographs.
# Needs three passwords in the environment or in .env; see docs/deployment.md.
name: pacsai

x-pacsai: &pacsai
  image: pacsai
  pull_policy: build
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
    target: cpu
  environment:
    PACSAI_CONFIG: /etc/pacsai/pacsai.toml
    PACSAI_DATABASE: postgresql://pacsai@postgres:5432/pacsai
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it, for example to the output of openssl rand -hex 24}
    PACSAI_BROKER: redis://:${REDIS_PASSWORD:?set it, with letters and digits only}@redis:6379/0
  volumes:
    - data:/var/lib/pacsai
    - ./pacsai.toml:/etc/pacsai/pacsai.toml:ro
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Longer than worker.timeout_seconds, so that the job in hand is finished.
  stop_grace_period: 90s

services:
  serve:
    <<: *pacsai
    command: [serve]
    networks: [dicom, backend]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 30s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *pacsai
    image: pacsai-worker
    command: [worker]
    networks: [backend]
    deploy: {replicas: 2}

  postgres:
    image: postgres:15-bookworm
    environment:
      POSTGRES_USER: pacsai
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [backend]
    healthcheck:
      # Over TCP, since the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pacsai]
      interval: 5s
    restart: unless-stopped

  # It only wakes workers, so it keeps nothing on disk.
  redis:
    image: redis:7.2-bookworm
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    networks: [backend]
    restart: unless-stopped

  orthanc:
    image: jodogne/orthanc:1.12.5
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?set it, with letters and digits only}
    volumes:
      - orthanc:/var/lib/orthanc/db
      - ../orthanc:/etc/orthanc:ro
    networks: [dicom]
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    restart: unless-stopped

networks:
  dicom: {}
  backend: {internal: true}

volumes:
  data: {}
  postgres: {}
  orthanc: {}
