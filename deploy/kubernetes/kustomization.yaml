# Needs a Secret named pacsai, and a PostgreSQL and a Redis; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [data.yaml, serve.yaml, worker.yaml]
configMapGenerator:
  - name: pacsai
    files: [pacsai.toml]
images:
  - name: pacsai
    newName: registry.invalid/pacsai
