# What a job takes with it. The nodes have the dependencies already; raydet's code comes from this upload.
working_dir: .
excludes: [/.git, /docs, /tests] # and whatever .gitignore names, such as .venv and runs
env_vars:
  RAY_USAGE_STATS_ENABLED: "0"
