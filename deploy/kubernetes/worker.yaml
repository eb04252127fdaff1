# One pod for each GPU. It needs no probe: `pacsai worker` replaces its own child if that hangs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pacsai-worker
spec:
  replicas: 1
  # With every GPU in use, a new pod can start only once an old one has gone.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: pacsai-worker}
  template:
    metadata:
      labels: {app: pacsai-worker}
    spec:
      # The Service would add PACSAI_PORT=tcp://..., which pacsai would take for a setting.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: pacsai:0.1.0-cuda
          args: [worker, --config, /etc/pacsai/pacsai.toml]
          env:
            - name: PACSAI_DATABASE
              valueFrom:
                secretKeyRef: {name: pacsai, key: database}
            - name: PACSAI_BROKER
              valueFrom:
                secretKeyRef: {name: pacsai, key: broker}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/pacsai}
            - {name: config, mountPath: /etc/pacsai, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: pacsai}
        - name: config
          configMap: {name: pacsai}
        - name: tmp
          emptyDir: {}
