defaults:
  - _self_
  - env: pendulum
  - algorithm: sac
  - model: mlp
  - logger: wandb
  # Each is set to the name of the chosen Hydra plugin, if there is a file of that name.
  - launcher_preset: null
  - sweeper_preset: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
run_dir: null
device: auto
precision: auto
compile: auto
threads: auto

runner:
  total_steps: ${env.hints.total_steps}
  eval_interval: ${env.hints.eval_interval}
  eval_episodes: ${env.hints.eval_episodes}
  eval_max_steps: null
  log_interval: 250
  checkpoint_seconds: 60
  init_from: null

hydra:
  output_subdir: null
  job:
    name: embodied-sac
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: ${hydra.run.dir}
