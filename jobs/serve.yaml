# For `serve deploy jobs/serve.yaml`. docs/serving.md explains it.
proxy_location: HeadOnly # where the ingress runs
http_options:
  host: 127.0.0.1 # any other address needs RAYDET_API_TOKEN in the cluster's environment
  port: 8000

applications:
  - name: raydet
    import_path: raydet.serving.ingress:app
    deployments:
      - name: ingress
        # Change these and deploy again: the new bundle rolls in while the old one answers.
        user_config:
          bundle: /srv/raydet/bundle # a folder that the head can read, or an s3:// URL
          overrides: [] # such as serve.members.oriented-rcnn.max_replicas=4
