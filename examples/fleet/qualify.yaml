# One `receipt qualify` on each node that has the label qualify=true. README.md says what to fill in.
apiVersion: batch/v1
kind: Job
metadata:
  name: qualify
spec:
  completionMode: Indexed
  completions: 4  # the number of labelled nodes
  parallelism: 4  # the same, because only pods that run at once keep each other off a node
  backoffLimitPerIndex: 0  # a second try would hide a fault
  template:
    metadata:
      labels:
        app: qualify
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 300  # time to seal an interrupted run
      nodeSelector:
        qualify: "true"
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app: qualify
      containers:
        - name: qualify
          image: your-engine-with-receipt
          workingDir: /fleet
          command: [receipt, qualify]
          args:
            - --url=http://127.0.0.1:8080
            - --server=llama-server -m /models/model.gguf --port 8080
            - --seed=1
            - --minutes=10
            - --key=/key/id_ed25519
            - --output=$(NODE)
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            limits:
              nvidia.com/gpu: "8"
          volumeMounts:
            - {name: fleet, mountPath: /fleet}
            - {name: key, mountPath: /key, readOnly: true}
      volumes:
        - name: fleet
          persistentVolumeClaim:
            claimName: fleet
        - name: key
          secret:
            secretName: receipt-key
            defaultMode: 256  # 0400
