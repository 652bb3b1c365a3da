# A task in pure torch, for trying thousands of envs on any device.
defaults: [gym, _self_]
id: EmbodiedSAC/TorchReacher-v0
batched: gymnasium
num_envs: ${envs_for:${algorithm.hints.gpu_envs},${oc.select:collector.num_workers,1}}
hints:
  episode_steps: 100
  total_steps: 20_000
  eval_interval: 4000
  eval_episodes: 32
  gamma: 0.95
