# Every pod mounts this, so its storage class must offer shared writes, fsync and file locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pacsai
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 500Gi
