# docker compose -f compose.yaml -f gpu.yaml up
services:
  worker:
    image: pacsai-worker:cuda
    build: {target: cuda}
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
