apiVersion: apps/v1
kind: Deployment
metadata:
  name: pacsai-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app: pacsai-serve}
  template:
    metadata:
      labels: {app: pacsai-serve}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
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
      containers:
        - name: serve
          image: pacsai:0.1.0
          args: [serve, --config, /etc/pacsai/pacsai.toml]
          env:
            - name: PACSAI_DATABASE
              valueFrom:
                secretKeyRef: {name: pacsai, key: database}
            - name: PACSAI_BROKER
              valueFrom:
                secretKeyRef: {name: pacsai, key: broker}
          ports:
            - {name: dicom, containerPort: 11112}
            - {name: http, containerPort: 8080}
          # Not /healthz: that also fails when the workers stall, and images should still be taken in then.
          readinessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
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
---
apiVersion: v1
kind: Service
metadata:
  name: pacsai
spec:
  selector: {app: pacsai-serve}
  ports:
    - {name: dicom, port: 11112, targetPort: dicom}
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pacsai-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: pacsai-serve}
