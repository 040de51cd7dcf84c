# One torchrun in each of two pods. The copies of launchcheck check together, and all start or none does.
# The image needs launchcheck, torch and train.py. usage: kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: Service
metadata: {name: train}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: YOUR-IMAGE
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
          # The time limit covers the other pod's image pull.
          command: [launchcheck, --timeout=10m, torchrun, --nnodes=2, --nproc-per-node=2, --node-rank=$(NODE_RANK),
                    --master-addr=train-0.train, --master-port=29500, train.py]
          resources:
            limits: {nvidia.com/gpu: 2}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 4Gi}
