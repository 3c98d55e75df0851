# A run on Kubernetes, on a cluster of its own: kubectl apply -f jobs/rayjob.yaml. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raydet-run
spec:
  entrypoint: raydet run calibrated-ensemble --data s3://BUCKET/data --out s3://BUCKET/runs/a
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 600} # keeps the workers that read the images until training starts
    authOptions: {mode: token} # needs KubeRay 1.5.1 or later
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # keeps members off the head
      template:
        spec:
          containers:
            - name: head
              image: raydet:0.1.0 # built from jobs/Dockerfile
              envFrom: [{secretRef: {name: raydet}}] # AWS_* variables
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: raydet:0.1.0
                envFrom: [{secretRef: {name: raydet}}]
                resources:
                  limits: {cpu: "8", memory: 30Gi, nvidia.com/gpu: "1"}
