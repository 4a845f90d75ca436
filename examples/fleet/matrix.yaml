# Holds each node's zip against the others. Apply it once the Job `qualify` has ended.
apiVersion: batch/v1
kind: Job
metadata:
  name: matrix
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: matrix
          image: your-engine-with-receipt
          workingDir: /fleet
          command: [sh, -c, receipt matrix --peers *.zip]
          volumeMounts:
            - {name: fleet, mountPath: /fleet, readOnly: true}
      volumes:
        - name: fleet
          persistentVolumeClaim:
            claimName: fleet
