# The endpoint on Kubernetes: kubectl apply -f jobs/rayservice.yaml. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: raydet
spec:
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: raydet
        import_path: raydet.serving.ingress:app
        deployments:
          - name: ingress
            user_config:
              bundle: s3://BUCKET/runs/a/bundle
  rayClusterConfig:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # keeps members off the head
      template:
        spec:
          containers:
            - name: head
              image: raydet:0.1.0 # built from jobs/Dockerfile
              envFrom: [{secretRef: {name: raydet}}] # AWS_* variables and RAYDET_API_TOKEN
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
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
